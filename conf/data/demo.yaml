# @package _global_
# A generated set. Its images are small, and so is the backbone's input.
data:
  _target_: lcl_torch.data.demo.DemoSource
  train_images: 80
  val_images: 40
  split: null
backbone:
  size: 224
