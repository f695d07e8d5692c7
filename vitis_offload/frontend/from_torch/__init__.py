"""PyTorch to Relax."""
