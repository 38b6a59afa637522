# @package _global_
# python train.py +exp=stream_domain
# ImageNet photographs that change to sketches and back, drift to sketches, or are mixed with them. See docs/streams.md.
# It encodes up to 50,000 images of each dataset, so use a GPU or max_images. It has not been run on these datasets.
name: stream_domain
datasets: [imagenet]
imbalances: [10]
domains:
  - switch:self+imagenet_sketch+self
  - drift:self+imagenet_sketch
  - mix:self+imagenet_sketch
views: 1
methods: [auto, ltta, tda]
