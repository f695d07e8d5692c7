"""Keeps the results of a build's slow stages on disk, for the next build."""
