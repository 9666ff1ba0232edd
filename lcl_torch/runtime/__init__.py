"""How work runs: devices, ranks, saved state, progress. Nothing here knows about images."""
