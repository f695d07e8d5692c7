"""Finds the user's model and imports it through TVM into a source graph."""
