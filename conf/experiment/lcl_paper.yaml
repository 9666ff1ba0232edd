# @package _global_
# As close to the LCL paper as can be had. At these sizes it needs a GPU.
defaults:
  - override /audit: none
  - override /localizer: regions
  - override /detector: linear

localizer:
  regions:
    features: vgg16
    search: opencv
    search_size: 500
    search_scale: 150
    crop: 224
  K: [20, 30, 40, 50, 60]
  T: 10
  iterations: 50
  criterion: bag_of_words
  penalty: [0.01, 0.1, 1.0]
  svm_steps: 30
  regions_per_image: 500
  vote_iou: 1.0
