# @package _global_
# For a first look on a laptop: no proposal model, a smaller input and shorter training. Small objects suffer most.
defaults:
  - override /localizer: patches
  - override /detector: head_quick

backbone:
  size: 252
