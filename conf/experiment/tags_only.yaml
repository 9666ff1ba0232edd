# @package _global_
# Uses no model that has seen a box or a mask.
defaults:
  - override /localizer: patches
