"""One class for a whole image."""
