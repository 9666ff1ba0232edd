defaults:
  - common
  - _self_
  - data: files
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # a finished run
detections: null  # or another tool's detections: COCO JSON, a CSV of boxes, or the VOC or ILSVRC devkit's text
protocol: auto  # of AP: voc07, voc, coco or ilsvrc; auto follows the data's layout
iou: 0.5  # the overlap that counts as a hit; COCO's AP and CorLoc have their own
tile: auto  # the side of the tiles in pixels: auto is as in training, and null takes whole images
backbone:
  weights: null  # a folder with the backbone's model.safetensors, for machines with no network

hydra:
  help:
    header: |
      Score a run's detector, or another tool's detections.
        lcl-evaluate run=DIR data.path=PATH [data.split=val] [out=DIR]
        lcl-evaluate detections=FILE data.path=PATH [data.split=val] out=DIR
