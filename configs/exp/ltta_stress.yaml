# @package _global_
# python train.py +exp=ltta_stress
# Settings that the L-TTA paper does not cover: other head classes, and streams with runs of the same class.
# Zero-shot scores also vary with the head classes, most on datasets with few classes.
name: ltta_stress
imbalances: [10]
heads: [label, reversed, random]
orders: [shuffled, dirichlet:0.1, by_class]
