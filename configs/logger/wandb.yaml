# Tracks each method and stream as one Weights & Biases run; see docs/tracking.md.
# For a null value, your own W&B settings and WANDB_* variables apply, or else the default in the comment.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  save_dir: null  # output_dir
  mode: null  # offline. `online` uploads the runs to your W&B account
  project: null  # ltta
  entity: null
  name: null  # METHOD-DATASET-imbIMBALANCE-seedSEED
  group: null  # one per set of runs that differ only in their seed
  job_type: null  # the method
  tags: []  # added to the experiment's name, the method and the dataset

# Short forms of logger.wandb.KEY.
mode: null
project: null
entity: null
