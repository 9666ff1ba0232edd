"""lcl_torch beside its fastest peers: `python -m benchmarks`."""
