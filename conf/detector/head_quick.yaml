# The head, with fewer composites, shorter training and no self-training.
defaults:
  - head
  - _self_

composites_per_class: 40
epochs: 2
draft_share: 0
