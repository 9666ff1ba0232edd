# The head, with fewer composites and shorter training.
defaults:
  - head
  - _self_

composites_per_class: 40
epochs: 2
