"""Rewrites that keep the float function, cost no cycles, and make the most of int8."""
