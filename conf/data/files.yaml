_target_: lcl_torch.data.readers.DataSource
path: null  # a folder, a table, or an annotation file
# auto, or one of: folders, table, voc, coco, yolo, label_studio, cvat, labelme, camtrap_dp, lists, cub, keywords,
# file_names, ilsvrc, object_discovery
format: auto
split: null  # where there are splits; null means train for training and val for evaluation
root: null  # the folder of the images, if they do not lie with the table or the annotations
class_level: null  # which level of folders names the classes: 2 for station/species/, -1 for the deepest
frames: 12  # that are looked at in each video, spread evenly over it

classes: null  # a subset, as in [cat,dog]; images of the others serve as negatives
background: null  # folders or tags that mean "nothing here", as in [good]; null takes empty and the like, [] none
ignore: null  # folders or tags that mean "not looked at"; null takes unknown and the like, [] none
tag_separator: null  # between the tags in a cell or a folder's name; null means ; and | in a cell

# For tables. Columns with usual names are found unasked.
image_column: null
tag_column: null
presence_column: null  # whose 0 says that the row's tag is absent; none if there is no such column
group_column: null  # camera, burst or lot: images that share a value stay together in every hold-out
encoding: null  # null means UTF-8; Excel's plain CSV is cp1252 in Western Europe and America
