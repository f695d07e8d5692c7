"""Rewrites that buy accuracy with the DPU's time."""
