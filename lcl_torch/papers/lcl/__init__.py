"""Latent category learning on region proposals, and its two detectors."""
