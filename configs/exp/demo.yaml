# @package _global_
# python train.py +exp=demo
# L-TTA beside zero-shot on three long-tailed streams of synthetic shapes. Only the weights are downloaded, once.
# Expected scores and running time: docs/installation.md.
name: demo
datasets: [shapes_small]
imbalances: [10]
seeds: [0, 1, 2]
views: 1
backbone: vit_b32  # a quarter of the operations of vit_b16
precision: fp32  # on so few images, converting the model to int8 does not pay off
