defaults:
  - dinov2_small
  - _self_

name: vit_base_patch14_reg4_dinov2.lvd142m
