# Runs the encoders and the method on the CPU.
defaults:
  - default
  - _self_

accelerator: cpu
