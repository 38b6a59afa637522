# L-TTA as in its official code. The ranges contain the official per-dataset values.
# Run locally: ltta sweep ltta_official, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/ltta_official.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.lambda1: {distribution: log_uniform_values, min: 1, max: 16}
  method.lambda2: {distribution: log_uniform_values, min: 1, max: 12}
  method.exclusion_weight: {distribution: uniform, min: 0, max: 0.5}
  method.lr: {distribution: log_uniform_values, min: 1.0e-4, max: 1.0e-2}
  method.eta: {distribution: uniform, min: 0, max: 5}
  method.k: {distribution: uniform, min: 0.1, max: 1}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=ltta_official
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
