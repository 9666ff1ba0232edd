"""Scores of boxes against the ground truth."""
