# PASCAL VOC 2007 6×2: twelve classes, such as bus_left. A box is right if it matches any box of the VOC class.
_target_: lcl_torch.data.readers.voc6x2.Voc6x2Source
path: null  # the VOC2007 folder
lists: null  # a folder of CLASS_left.txt and CLASS_right.txt, each with an image id a line
split: trainval  # all 478 entries; train or val keeps those in that split of VOC
views: true  # false joins left and right into six classes
