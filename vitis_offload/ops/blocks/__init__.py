"""Attention, softmaxes and norms, which many int8 layers stand for."""
