defaults:
  - common
  - _self_
  - data: files
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a finished run
backbone:
  weights: null  # a folder with the backbone's model.safetensors, for machines with no network

hydra:
  help:
    header: |
      Score a run's detector.
        lcl-evaluate run=DIR data.path=PATH [data.split=val] [out=DIR]
