"""Images, their tags and, for scoring only, their ground truth."""
