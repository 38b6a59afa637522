# @package _global_
# python train.py +exp=ltta_corruption
# The cross-domain datasets with three levels of Gaussian noise. Each level is encoded separately.
# The paper's mean accuracy / macro-F1 is 43.31 / 39.97 for L-TTA and 36.22 / 34.36 for CLIP. Results: docs/results.md.
name: ltta_corruption
imbalances: [10]
corruptions: [gaussian:0.1, gaussian:0.2, gaussian:0.4]
