"""Scores of boxes against true boxes."""
