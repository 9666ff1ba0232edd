# The head, wider and trained longer.
defaults:
  - head
  - _self_

channels: 192
epochs: 6
