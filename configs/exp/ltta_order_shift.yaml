# @package _global_
# python train.py +exp=ltta_order_shift
# Stream orders shift:ε, in which a larger ε moves tail-class images earlier. Zero-shot scores do not depend on order.
# It uses the embeddings that ltta_cdb caches. Results: docs/results.md.
name: ltta_order_shift
imbalances: [10]
orders: [shift:0, shift:0.3333, shift:0.6667, shift:1]
