"""Elementwise functions of one tensor, and the ramps that stand for them in int8."""
