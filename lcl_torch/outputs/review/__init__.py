"""`review.html`: the images most worth correcting, and an editor for their boxes."""
