"""run: its sources, its outputs, and the ways to watch it."""
