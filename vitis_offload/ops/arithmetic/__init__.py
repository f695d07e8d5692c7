"""Layers that one of the DPU's engines computes: convolutions, pools, sums and products."""
