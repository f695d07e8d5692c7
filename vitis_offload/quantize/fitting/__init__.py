"""Chooses the integers: fix points, ramps, weights and biases."""
