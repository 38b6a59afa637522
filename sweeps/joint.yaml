# A Bayesian search over η, K, β, λ1, λ2 and the temperature.
# Run locally: ltta sweep sweeps/joint.yaml
# Run with W&B: wandb sweep sweeps/joint.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 60
metric: {name: accuracy, goal: maximize}
parameters:
  method.eta: {distribution: uniform, min: 0, max: 5}
  method.k: {distribution: uniform, min: 0.1, max: 1}
  method.beta: {distribution: log_uniform_values, min: 0.1, max: 8}
  method.lambda1: {distribution: log_uniform_values, min: 1, max: 12}
  method.lambda2: {distribution: log_uniform_values, min: 1, max: 12}
  method.temperature: {distribution: log_uniform_values, min: 1, max: 20}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
