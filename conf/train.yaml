defaults:
  - common
  - _self_
  - backbone: dinov2_small
  - audit: default
  - localizer: proposals
  - refiners: [pixel_fitting, self_training]  # in this order
  - detector: head
  - data: files
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

boxes: null  # boxes that a person drew in some of the images, in any layout that data.path takes
start_from: null  # a finished run, whose detector is trained on with this run's images, classes and boxes
held_out: 0.33  # the share of the images that score a trial of the detector before it learns from them too; 0 for none
target_recall: null  # set the threshold so that this share of the tagged images gets a box, as in 0.95
max_false_alarms: null  # or so that at most this share of the images with no class gets one
prompts: []  # words that describe a class better than its name does, as in "[rust: an orange spot, phoma: a black patch]"
tile: null  # for tiny things in large images: work on overlapping tiles of this many pixels a side
callbacks: {}  # Lightning callbacks for every learner, each as +callbacks.NAME._target_=MODULE.CLASS
data:
  max_per_class: null  # learn from this many images of each class, and only box the rest; null learns from all

hydra:
  help:
    header: |
      Boxes and a detector from image tags.
        lcl-train data.path=PATH [data.split=train] out=DIR
        lcl-train data.path=PATH boxes=corrections.json [start_from=RUN] out=DIR
        lcl-train data=demo out=DIR
