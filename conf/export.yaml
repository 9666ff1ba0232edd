defaults:
  - results
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: null  # the finished results of training, evaluating or predicting; also the default `out`
images: null  # the folder that the run's images are relative to, if it has moved
backbone:
  weights: null  # for an export of the model: a folder with the backbone's model.safetensors, if there is no network

hydra:
  help:
    header: |
      Write the boxes or the model of a finished run in other tools' formats.
        lcl-export run=DIR export=[coco,yolo,voc,csv,label_studio] [draw=true] [out=DIR]
        lcl-export run=DIR export=[onnx,onnx_int8,packed]
