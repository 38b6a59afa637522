# Runs the encoders and the method on one GPU.
defaults:
  - default
  - _self_

accelerator: gpu
