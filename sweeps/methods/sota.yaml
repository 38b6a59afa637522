# SOTA.
# Run locally: ltta sweep sota, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/sota.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.epsilon: {distribution: log_uniform_values, min: 0.005, max: 0.2}
  method.iterations: {values: [3, 5, 10, 20]}
  method.sinkhorn_iterations: {values: [1, 3, 7, 15, 30]}
  method.marginal: {values: [uniform, estimated]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=sota
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
