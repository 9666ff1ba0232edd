"""Pseudo-labels in, better pseudo-labels out."""
