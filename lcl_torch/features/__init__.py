"""What is computed from pixels, once per image, and the cache that keeps it."""
