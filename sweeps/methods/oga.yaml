# OGA. `batch_size` is not searched, because it sets how far the method looks ahead.
# Run locally: ltta sweep oga, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/oga.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.tau: {distribution: log_uniform_values, min: 0.002, max: 0.5}
  method.capacity: {values: [2, 4, 8, 16, 32]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=oga
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
