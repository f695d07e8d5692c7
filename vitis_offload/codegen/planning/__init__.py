"""Chooses which kernels run together, and how they are cut to fit the banks."""
