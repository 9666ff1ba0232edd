# @package _global_
# "Improved" in the shared-parts paper's table 2: six classes and the noisy-image rule.
defaults:
  - parts_paper
  - override /data: voc6x2

data:
  views: false
