# ZERO. Its option selects views, so the search needs views > 1.
# Run locally: ltta sweep zero, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/zero.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.voting_share: {distribution: uniform, min: 0.05, max: 1}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=zero
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
