"""One Lightning module for each learner, thin over `ops`."""
