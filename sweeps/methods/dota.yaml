# DOTA: the weight of the Gaussian discriminant, and the shrinkage of its covariance.
# Run locally: ltta sweep dota, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/dota.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.rho: {distribution: log_uniform_values, min: 0.002, max: 0.5}
  method.eta: {distribution: log_uniform_values, min: 0.1, max: 10}
  method.epsilon: {distribution: log_uniform_values, min: 1.0e-5, max: 1.0e-2}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=dota
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
