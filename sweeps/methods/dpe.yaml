# DPE. The ranges contain the official per-dataset values.
# Run locally: ltta sweep dpe, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/dpe.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.alpha: {distribution: log_uniform_values, min: 1, max: 16}
  method.beta: {distribution: log_uniform_values, min: 1, max: 12}
  method.lr: {distribution: log_uniform_values, min: 2.0e-5, max: 2.0e-3}
  method.align: {distribution: uniform, min: 0, max: 2.5}
  method.evolve_below: {distribution: uniform, min: 0.02, max: 0.4}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=dpe
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
