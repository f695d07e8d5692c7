"""Scores against labels, and against float."""
