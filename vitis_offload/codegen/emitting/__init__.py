"""Turns a plan into ordered instructions with their tokens."""
