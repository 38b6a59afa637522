# DLAE: DPE's options and its own. The ranges contain the official per-dataset values.
# Run locally: ltta sweep dlae, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/dlae.yaml, then wandb agent with the sweep ID that it prints.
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
  method.damping: {distribution: uniform, min: 0, max: 4}
  method.switch_bonus: {distribution: uniform, min: 0, max: 1}
  method.ageing: {values: [0, 1.0e-6, 1.0e-5, 1.0e-4, 1.0e-3, 5.0e-3, 2.0e-2]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=dlae
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
