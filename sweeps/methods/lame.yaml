# LAME. `batch_size` is not searched, because it sets how far the method looks ahead.
# Run locally: ltta sweep lame, or beside other methods with ltta tune
# Run with W&B: wandb sweep sweeps/methods/lame.yaml, then wandb agent with the sweep ID that it prints.
program: train.py
method: bayes
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  method.kernel: {values: [rbf, knn, linear]}
  method.neighbours: {distribution: int_uniform, min: 1, max: 10}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - +exp=ltta_cdb
  - method=lame
  - split=val  # test labels must not influence the selection
  - ${args_no_hyphens}
