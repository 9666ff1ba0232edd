_target_: lcl_torch.detectors.head.training.HeadTrainer
layers: [last, middle, reach]
channels: 128
dilations: [1, 2, 4, 8, 1]
steps: 1500
batch_size: 16
learning_rate: 0.002
weight_decay: 0.05
dropout: 0.1
composites: 2000
composite_share: 0.5
real_trust: 0.1
min_object_score: 0.25
