"""Rewrites of the source graph and of the layer graph. Only those in `approximate` change the function."""
