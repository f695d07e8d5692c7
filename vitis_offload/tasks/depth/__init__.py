"""A float for each pixel: its depth, or the inverse of that."""
