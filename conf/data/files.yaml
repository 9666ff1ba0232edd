_target_: lcl_torch.data.readers.DataSource
path: null  # a folder or a table
format: auto  # recognised from what is there, unless named
split: null  # where there are splits; null means train for training and val for evaluation
