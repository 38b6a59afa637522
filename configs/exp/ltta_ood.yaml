# @package _global_
# python train.py +exp=ltta_ood
# ImageNet and its four out-of-distribution variants, at 3 imbalance ratios and 5 seeds. Its 2 million views need a GPU.
# The paper's mean accuracy / macro-F1 over the variants at imbalance 10 is 65.97 / 61.18 for L-TTA.
# It has not been run on the real datasets.
name: ltta_ood
datasets: [imagenet, imagenet_a, imagenet_r, imagenet_sketch, imagenet_v2]
imbalances: [10, 20, 50]
