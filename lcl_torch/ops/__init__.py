"""Pure batched tensor functions. They know no files, Lightning or Hydra."""
