# @package _global_
# The LCL paper's set-up for ILSVRC 2013 detection: online k-means with K = 30, T = 10, and SGD throughout.
# Regions are pooled from the backbone's tokens. For fc6 of warped regions, add localizer.regions.features=vgg16.
defaults:
  - lcl_online

data:
  format: ilsvrc
trainer:
  devices: auto
