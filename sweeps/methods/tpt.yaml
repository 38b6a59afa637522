# TPT. `steps` is not searched, because it multiplies the cost.
# Run locally: ltta sweep tpt, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/tpt.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.lr: {distribution: log_uniform_values, min: 5.0e-4, max: 5.0e-2}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=tpt
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
