defaults:
  - common
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a finished run
images: null  # an image, a video, a folder or a glob pattern
every: 1  # look at one of a video's frames in this many
tile: auto  # the side of the tiles in pixels: auto is as in training, and null takes whole images
backbone:
  weights: null  # a folder with the backbone's model.safetensors, for machines with no network

hydra:
  help:
    header: |
      Find objects in new images and videos.
        lcl-predict run=DIR images=PATH out=DIR
