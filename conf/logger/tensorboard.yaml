# For `tensorboard --logdir OUT`; needs `pip install tensorboard`. The keys are the arguments of Lightning's class.
_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null  # null: `out`
name: tensorboard
default_hp_metric: false
