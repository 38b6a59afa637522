# @package _global_
# python train.py +exp=gla_zero_shot
# Estimates CLIP's label prior from 16 training and 16 validation images per class, saves it under priors/, and
# subtracts it from the logits. No model is trained. Results: the `Debiased` column in docs/gla.md.
defaults:
  - /gla: common

name: gla_zero_shot
prompts: template
imbalances: [1]
seeds: [0, 1, 2]
shots: [16]
