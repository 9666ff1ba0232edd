# The patches localizer for ViT-B, whose maps fall off faster within an object.
defaults:
  - patches
  - _self_

first_threshold: 0.5
outline_cut: 0.6
