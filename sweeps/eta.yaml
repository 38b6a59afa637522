# η, the weight of the class re-allocation loss.
# Run locally: ltta sweep sweeps/eta.yaml
# Run with W&B: wandb sweep sweeps/eta.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  method.eta: {values: [0, 0.1, 0.5, 1, 2, 5]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
