# Weights & Biases. It never prompts.
_target_: lcl_torch.outputs.dashboard_settings.WandbSettings
project: lcl_torch
entity: null  # null: the account's default
name: null  # null: named after `out`
mode: auto  # auto: online if somebody is logged in, else offline; offline: only files in `out`/wandb
images: 24  # logged with their boxes; 0 keeps all images on the machine
