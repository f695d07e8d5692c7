"""Decides what runs on the DPU, cuts it into subgraphs, and says why the rest stays on the CPU."""
