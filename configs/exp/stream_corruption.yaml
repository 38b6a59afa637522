# @package _global_
# python train.py +exp=stream_corruption
# Gaussian noise that starts and stops, grows gradually, or is mixed with clean images. Results: docs/streams.md.
# Each image is encoded once per noise level. ImageNet-C corruptions work too: 'corruptions=[switch:fog:5+snow:5]'.
name: stream_corruption
imbalances: [10]
corruptions:
  - switch:none+gaussian:0.2+none
  - drift:none+gaussian:0.1+gaussian:0.2
  - mix:none+gaussian:0.1+gaussian:0.2
views: 1
methods: [auto, ltta, tda]
