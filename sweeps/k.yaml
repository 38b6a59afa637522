# K, the number of hyper-class vectors as a fraction of the number of classes.
# Run locally: ltta sweep sweeps/k.yaml
# Run with W&B: wandb sweep sweeps/k.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  method.k: {values: [0.1, 0.2, 0.3, 0.5, 0.7, 1]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
