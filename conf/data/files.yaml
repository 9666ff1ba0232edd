_target_: lcl_torch.data.readers.DataSource
path: null  # a folder, a table, or a COCO, YOLO or Label Studio file
format: auto  # or folders, table, voc, coco, yolo, label_studio, ilsvrc, object_discovery
split: null  # where there are splits; null means train for training and val for evaluation
root: null  # the folder of the images, if they do not lie with the table or the annotations

classes: null  # a subset, as in [cat,dog]; images of the others serve as negatives
background: null  # folders or tags that mean "nothing here", as in [good,empty]; _background always does
ignore: null  # folders or tags that mean "not looked at", as in [unknown]

# For tables. Columns with usual names are found unasked.
image_column: null
tag_column: null
group_column: null  # camera, burst or lot: images that share a value stay together in every hold-out
tag_separator: null  # between the tags in a cell; null means ;
encoding: null  # null means UTF-8; Excel's plain CSV is cp1252 in Western Europe and America
