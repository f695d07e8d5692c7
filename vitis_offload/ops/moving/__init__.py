"""Layers that only move data."""
