# The softmax temperature of the entropy loss.
# Run locally: ltta sweep sweeps/temperature.yaml
# Run with W&B: wandb sweep sweeps/temperature.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  method.temperature: {values: [1, 2, 4, 8, 12, 20]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
