"""Whole jobs, from a model to a bundle."""
