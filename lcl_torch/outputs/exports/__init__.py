"""A run's boxes in other tools' formats, and drawn on copies of the images."""
