"""Samples and data sets, as people lay them out on disk."""
