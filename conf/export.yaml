defaults:
  - results
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # the finished results of training, evaluating or predicting; also the default `out`
images: null  # the folder that the run's images are relative to, if it has moved

hydra:
  help:
    header: |
      Write the boxes of a finished run in other tools' formats.
        lcl-export run=DIR export=[coco,yolo,voc,csv,label_studio] [draw=true] [out=DIR]
