# @package _global_
# The strong variant of the shared-parts paper. Boxes only.
defaults:
  - override /localizer: parts
  - override /detector: none
