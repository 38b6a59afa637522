# Runs the encoders and the method on Apple's GPU.
defaults:
  - default
  - _self_

accelerator: mps
