# What all three commands share.
defaults:
  - trainer: default
  - _self_

out: null  # the folder for the results
overwrite: false  # replace finished results in `out`
cache: auto  # the feature cache: a folder, none, or auto for $LCL_CACHE or else ~/.cache/lcl_torch
min_score: null  # keep boxes from this score up; null gives each class a threshold of its own
seed: 0

# Hydra writes nothing: its folder would differ between ranks, and land wherever the command was typed.
hydra:
  run:
    dir: .
  sweep:
    dir: ${oc.env:LCL_SWEEP_SCRATCH,.}
    subdir: .
  output_subdir: null
  help:
    footer: Every setting above can be overridden as key=value. `--cfg job` prints the result.
