"""Images, their tags and, for scoring only, their true boxes."""
