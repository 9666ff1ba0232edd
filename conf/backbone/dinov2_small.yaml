_target_: lcl_torch.features.backbone.BackboneSettings
name: vit_small_patch14_reg4_dinov2.lvd142m  # of timm: a ViT, rotary ones too, a Swin or a convolutional network
size: 448  # the long side of its input, in pixels
weights: null  # a folder with model.safetensors; null downloads them; random is for timing
middle: 0.7  # depth of the head's second layer, from 0 (first block) to 1 (last)
reach: [0.55, 0.7, 0.9]  # depths whose attention the head reads
