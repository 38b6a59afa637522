# @package _global_
# python train.py +exp=gla_many_shot
# GLA with a linear probe and with end-to-end fine-tuning, compared with the plain ensemble and WiSE-FT.
# end_to_end needs a GPU; gla.models=[linear_probe] does not. It has not been run on these datasets.
defaults:
  - /gla: common

name: gla_many_shot
prompts: template
imbalances: [1]
seeds: [0, 1, 2]
datasets: [imagenet, cars, sun397]
gla:
  models: [linear_probe, end_to_end]
