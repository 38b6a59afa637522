# @package _global_
# python train.py +exp=ltta_balanced
# The complete test splits, in five random orders. ltta_cdb caches many of their embeddings.
# The summary table includes the L-TTA paper's results.
name: ltta_balanced
imbalances: [1]
