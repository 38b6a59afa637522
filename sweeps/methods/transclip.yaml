# TransCLIP.
# Run locally: ltta sweep transclip, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/transclip.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.text_weight: {distribution: log_uniform_values, min: 0.25, max: 4}
  method.graph_weight: {distribution: log_uniform_values, min: 0.25, max: 8}
  method.neighbours: {distribution: int_uniform, min: 1, max: 10}
  method.marginal: {values: [uniform, estimated]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=transclip
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
