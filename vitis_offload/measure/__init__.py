"""Checking, timing and scoring a bundle."""
