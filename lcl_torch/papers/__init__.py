"""What only the two papers' presets use."""
