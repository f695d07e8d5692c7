"""Compiles what stays on the CPU, for the host and for the board."""
