# @package _global_
# Better boxes and a better detector, at about four times the cost: ViT-B and a larger input.
defaults:
  - override /backbone: dinov2_base

backbone:
  size: 560
