# @package _global_
# python train.py +exp=ltta_reproduction
# The paper's algorithm and the authors' code, the latter with predicted and with true class counts, on the same
# streams and with the authors' per-dataset settings. It uses the embeddings that ltta_cdb caches.
# Results: docs/results.md.
name: ltta_reproduction
datasets: [caltech101, flowers102, eurosat, cars]
imbalances: [10]
preset: per_set
methods:
  - ltta
  - ltta_official
  - {name: ltta_official, label: ltta_official_true_counts, class_counts: oracle}
