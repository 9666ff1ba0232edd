# The LCL paper's linear detectors on region proposals.
_target_: lcl_torch.papers.lcl.linear.training.LinearTrainer
regions:  # as in localizer/regions.yaml, and the same as that localizer's where it is the one in use
  _target_: lcl_torch.papers.lcl.features.regions.RegionSettings
  features: ${oc.select:localizer.regions.features,tokens}
  search: ${oc.select:localizer.regions.search,rounds}
  search_size: ${oc.select:localizer.regions.search_size,320}
  search_scale: ${oc.select:localizer.regions.search_scale,90}
  min_width: ${oc.select:localizer.regions.min_width,20}
  most: ${oc.select:localizer.regions.most,2000}
  ring: ${oc.select:localizer.regions.ring,0.2}
  ring_weight: ${oc.select:localizer.regions.ring_weight,0.8}
  area_power: ${oc.select:localizer.regions.area_power,0.2}
  crop: ${oc.select:localizer.regions.crop,224}
  weights: ${oc.select:localizer.regions.weights,null}
sweeps: 300  # SGD steps that serve each class
batch_size: 20  # images drawn for their tags in a step; a quarter as many are drawn from all
penalty: 0.02  # L2
hard_negatives: 32  # the highest-scoring ones of each image and class
positive_iou: 0.7  # regions that overlap a found box this much are positives
negative_iou: 0.4  # those that overlap it, but less than this, are negatives
min_object_score: 0.25  # the localizer's lesser finds count from this score up
context: false  # rescore with each region's box and each class's best score in the image
nms_iou: 0.5
