# @package _global_
# The LCL paper's online algorithm: online k-means and SGD, in memory that does not grow with the number of images.
defaults:
  - override /audit: none
  - override /localizer: regions
  - override /detector: linear

localizer:
  online: true
  categories: kmeans
  K: 30
  T: 10
