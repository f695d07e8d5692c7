"""The vision core, c/src/vision, for Python."""
