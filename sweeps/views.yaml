# The number of views per image. All trials reuse the cached views of the trial with the most.
# Run locally: ltta sweep sweeps/views.yaml
# Run with W&B: wandb sweep sweeps/views.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  views: {values: [1, 4, 8, 16, 32]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
