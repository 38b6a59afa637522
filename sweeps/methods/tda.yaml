# TDA: the weight and sharpness of the positive cache. The ranges contain the official per-dataset values.
# Run locally: ltta sweep tda, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/tda.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.alpha: {distribution: log_uniform_values, min: 0.5, max: 16}
  method.beta: {distribution: log_uniform_values, min: 1, max: 12}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=tda
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
