# @package _global_
# The shared-parts paper. With data=voc6x2 it is "full" in its table 2: twelve classes and the noisy-image rule.
defaults:
  - override /audit: none
  - override /localizer: parts_paper
  - override /detector: none
