# A small FCOS-like head on the frozen tokens, trained on the pseudo-labels and on copy-paste composites of them.
_target_: lcl_torch.detectors.head.training.HeadTrainer
layers: [last, middle, reach]  # what it reads of the backbone
channels: 128
dilations: [1, 2, 4]  # of the blocks that gather context
composites: auto  # a number; auto is one for each tag, and at least 200
composites_per_class: 120  # the most that auto makes, counting at least five classes
epochs: 4  # over the tags (at most 600 a class) and the composites
steps: auto  # a number; auto follows `epochs`, with at least 500
batch_size: auto  # over all ranks; auto grows from 8 to 64 with the data
learning_rate: 0.002
weight_decay: 0.05
dropout: 0.15  # of input channels
enlarge: 1.5  # where the found objects are small, the detector sees images at this multiple of backbone.size
draft_share: 0.3  # of the composites and steps, spent first on the teacher of self-training; 0 skips that
