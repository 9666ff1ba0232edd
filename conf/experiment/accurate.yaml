# @package _global_
# Better boxes on the training images, at about five times the cost: ViT-B, a larger input and a wider head.
defaults:
  - override /backbone: dinov2_base
  - override /localizer: patches_loose
  - override /detector: head_wide

backbone:
  size: 560
