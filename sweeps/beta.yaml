# β, the exponent of the prediction uncertainty in balanced entropy minimization.
# Run locally: ltta sweep sweeps/beta.yaml
# Run with W&B: wandb sweep sweeps/beta.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  method.beta: {values: [0.1, 0.5, 1, 2, 4, 8]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
