"""Region proposals, and the features of each region."""
