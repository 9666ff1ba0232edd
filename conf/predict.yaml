defaults:
  - common
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a finished run
images: null  # an image, a folder or a glob pattern
backbone:
  weights: null  # a folder with the backbone's model.safetensors, for machines with no network

hydra:
  help:
    header: |
      Find objects in new images.
        lcl-predict run=DIR images=PATH out=DIR
