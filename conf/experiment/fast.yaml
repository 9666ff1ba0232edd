# @package _global_
# For a first look on a laptop: a smaller input and shorter training. Small objects suffer most.
defaults:
  - override /detector: head_quick

backbone:
  size: 252
