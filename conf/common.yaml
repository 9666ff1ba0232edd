# What training, evaluating and predicting share.
defaults:
  - results
  - _self_
  - trainer: default
  - logger: none

report: true  # write report.html
cache: auto  # the feature cache: a folder, none, or auto for $LCL_CACHE or else ~/.cache/lcl_torch
seed: 0
