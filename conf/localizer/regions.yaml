# The LCL paper: proposals, region features, latent categories, category selection.
_target_: lcl_torch.papers.lcl.localizer.RegionLocalizer
proposals: null  # a COCO file of your own boxes, in place of selective search
regions:
  _target_: lcl_torch.papers.lcl.features.regions.RegionSettings
  features: tokens  # pooled from the backbone's tokens; or vgg16, alexnet: fc6 of each warped region
  search: rounds  # our selective search, which merges many regions at once; or opencv, its fast mode
  search_size: 320  # the long side at which it runs
  search_scale: 90  # its k: larger gives fewer, larger regions
  min_width: 20  # of a region, in pixels
  most: 2000  # regions of one image
  ring: 0.2  # tokens: how far the ring around a box reaches, as a share of the box's sides
  ring_weight: 0.8  # tokens: how much of the ring's mean is taken off the box's
  area_power: 0.2  # tokens: a region's length grows with this power of its area
  crop: 224  # fc6: the side that regions are warped to, from 224 to 254
  weights: null  # fc6: null downloads VGG-16's; AlexNet needs the path of torchvision's checkpoint
categories: plsa  # or kmeans
K: 30  # latent categories of each class; a list to choose from by validation; or auto
iterations: 10  # of offline pLSA or k-means
criterion: consensus  # or one of the paper's: selection_model, final_detector, bag_of_words
T: 10  # top regions of an image; or a list to choose from
penalty: 2.0  # L2 penalty of the SVMs; or a list to choose from
folds: 2  # of the cross-validation that scores the categories
svm_steps: 8  # of L-BFGS
online: false  # learn categories and SVMs from small batches of all the images
online_steps: 60
images_per_class: 200  # positive images that a class is learned from offline and validated on; as many negative ones
regions_per_image: 150  # drawn at random for learning; all are scored
vote_iou: 0.5  # top regions that overlap the best one this much are averaged with it; 1 keeps the best alone
