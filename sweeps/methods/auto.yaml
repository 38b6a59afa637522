# auto. `whole_set` is not searched, because it makes the method non-causal.
# Run locally: ltta sweep auto, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/auto.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.follow_runs: {values: [true, false]}
  method.memory: {values: [750, 1500, 3000, 6000, 12000]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=auto
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
