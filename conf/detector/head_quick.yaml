# The head, trained half as long.
defaults:
  - head
  - _self_

epochs: 2
