# @package _global_
# python train.py +exp=stream_frequency
# Class frequencies that stay constant, flip mid-stream, or drift to their reverse. Results: docs/streams.md.
# With cached embeddings, three seeds of Flowers102 take about two minutes on one core.
name: stream_frequency
imbalances: [10]
heads: [label, switch:label+flip, drift:label+flip]
views: 1
methods: [auto, ltta, tda]
