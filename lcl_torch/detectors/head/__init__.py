"""A small dense detection head on the frozen tokens."""
