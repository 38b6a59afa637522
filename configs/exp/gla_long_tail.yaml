# @package _global_
# python train.py +exp=gla_long_tail
# Five methods for long-tailed training, each with and without GLA. It needs a GPU, or gla.encoder=frozen.
# To subsample another dataset to a long tail: datasets=[DIRECTORY] gla.imbalance=100.
# Results on CIFAR-100: docs/gla.md.
defaults:
  - /gla: common

name: gla_long_tail
prompts: template
imbalances: [1]
seeds: [0, 1, 2]
datasets: [imagenet_lt, places365_lt]
backbone: rn50
gla:
  models: [erm, lws, logit_adjustment, balanced_softmax, ballad]
  plain_ensembles: false
