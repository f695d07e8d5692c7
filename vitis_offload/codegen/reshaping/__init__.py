"""Other ways to write the same kernels."""
