"""Putting a bundle's files on disk."""
