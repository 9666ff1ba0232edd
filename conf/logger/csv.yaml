# Curves and scores in `out`/csv/version_N/metrics.csv. The keys are the arguments of Lightning's class.
_target_: pytorch_lightning.loggers.CSVLogger
save_dir: null  # null: `out`
name: csv
flush_logs_every_n_steps: 1  # so that a run that is killed keeps its curves
