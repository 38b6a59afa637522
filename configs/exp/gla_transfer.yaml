# @package _global_
# python train.py +exp=gla_transfer
# Each backbone, debiased with each backbone's prior. In the paper, the prior of ViT-B/32 raises the accuracy of
# ViT-B/16 on ImageNet from 68.8 to 69.3. Results on CIFAR-100: docs/gla.md.
defaults:
  - /gla: common

name: gla_transfer
prompts: template
imbalances: [1]
seeds: [0, 1, 2]
backbones: [rn50, vit_b16]
gla:
  transfer: true
