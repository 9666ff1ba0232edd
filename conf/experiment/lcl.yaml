# @package _global_
# The LCL paper's pipeline on features pooled from the backbone's tokens.
defaults:
  - override /audit: none
  - override /localizer: regions
  - override /detector: linear
