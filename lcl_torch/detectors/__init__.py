"""Boxes on the training images in, a detector for new images out."""
