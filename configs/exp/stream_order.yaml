# @package _global_
# python train.py +exp=stream_order 'datasets=[photos]' 'orders=[file:order.txt]'
# The images that a file lists, in its order. See docs/streams.md.
# An imbalance above 1 keeps a long-tailed sample of them, which then depends on the seed.
name: stream_order
datasets: [photos]
orders: [file:order.txt]
imbalances: [1]
seeds: [0]
views: 1
methods: [auto, ltta, tda]
