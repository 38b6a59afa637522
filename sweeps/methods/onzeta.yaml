# OnZeta. `stream_length` is not searched, because it describes the stream.
# Run locally: ltta sweep onzeta, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/onzeta.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.proxy_weight: {distribution: uniform, min: 0.2, max: 1.0}
  method.proxy_lr: {distribution: log_uniform_values, min: 0.002, max: 1}
  method.dual_lr: {distribution: log_uniform_values, min: 0.5, max: 40}
  method.alpha: {distribution: uniform, min: 0.2, max: 1.0}
  method.marginal: {values: [uniform, estimated]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=onzeta
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
