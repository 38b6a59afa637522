# MTA. Both options weight the views, so the search needs views > 1.
# Run locally: ltta sweep mta, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/mta.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.lambda_q: {distribution: log_uniform_values, min: 0.5, max: 32}
  method.lambda_y: {distribution: log_uniform_values, min: 0.02, max: 2}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=mta
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
