"""Large images as overlapping tiles: cutting them, choosing which show the tag, and joining their boxes."""
