"""Tags in, boxes on the training images out."""
