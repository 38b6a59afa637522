# @package _global_
# python train.py +exp=gla_few_shot
# GLA with class-specific prompt tuning, on RN50. The paper's accuracy on EuroSAT is 56.50 at 1 shot and 84.93 at 16.
# On two cores, a step takes 0.2 s with 10 classes and 2 s with 100. Results: docs/gla.md.
defaults:
  - /gla: common

name: gla_few_shot
prompts: template
imbalances: [1]
seeds: [0, 1, 2]
backbone: rn50
shots: [1, 2, 4, 8, 16]
gla:
  models: [prompt]
