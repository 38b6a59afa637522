# ADAPT: the temperature of the rescaling, and which image queries the cache.
# Run locally: ltta sweep adapt, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/adapt.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.softness: {distribution: log_uniform_values, min: 10, max: 4000}
  method.stale_vote: {values: [true, false]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=adapt
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
