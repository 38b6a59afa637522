# λ1 and λ2, the scale and the sharpness of the affinity function.
# Run locally: ltta sweep sweeps/lambda.yaml
# Run with W&B: wandb sweep sweeps/lambda.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  method.lambda1: {values: [1, 2, 4, 6, 8, 12]}
  method.lambda2: {values: [1, 2, 4, 6, 8, 12]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
