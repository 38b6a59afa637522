# L-TTA: the paper's hyperparameters. The ranges contain its per-dataset values.
# Run locally: ltta sweep ltta, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/ltta.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.eta: {distribution: uniform, min: 0, max: 5}
  method.k: {distribution: uniform, min: 0.1, max: 1}
  method.beta: {distribution: log_uniform_values, min: 0.1, max: 8}
  method.lambda1: {distribution: log_uniform_values, min: 1, max: 16}
  method.lambda2: {distribution: log_uniform_values, min: 1, max: 12}
  method.temperature: {distribution: log_uniform_values, min: 1, max: 20}
  method.lr: {distribution: log_uniform_values, min: 2.0e-5, max: 2.0e-3}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=ltta
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
