# @package _global_
# python train.py +exp=auto
# This project's method, online with and without its auxiliary encoder, and offline on the whole dataset.
# With cached embeddings, a stream takes one or two seconds. Results: docs/auto.md.
name: auto
methods:
  - {name: auto}
  - {name: auto, label: auto_clip, partner: none}
  - {name: auto, label: auto_whole, whole_set: true}
