# What all commands share: where the results go, and in which forms.
out: null  # the folder for the results
overwrite: false  # replace finished results in `out`
min_score: null  # keep boxes from this score up; null gives each class a threshold of its own
export: []  # also write the boxes as any of coco, yolo, voc, csv, label_studio; the model as onnx, onnx_int8, packed
export_images: copy  # an export's images: copy, or link to take no space
draw: false  # also write a copy of each image with its boxes drawn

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
