# @package _global_
# Better boxes at several times the cost: ViT-B, a larger input, and a wider head that trains longer.
defaults:
  - override /backbone: dinov2_base
  - override /localizer: patches_loose
  - override /detector: head_wide

backbone:
  size: 560
