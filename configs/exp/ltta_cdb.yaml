# @package _global_
# python train.py +exp=ltta_cdb
# The cross-domain benchmark: 11 datasets, 3 imbalance ratios, 5 seeds. Datasets missing from data_root are skipped.
# The paper's mean accuracy / macro-F1 is 68.77 / 63.44 for L-TTA and 60.90 / 56.72 for CLIP with the plain prompt.
# Each image has 16 views, so add views=1 without a GPU. Results: docs/results.md.
name: ltta_cdb
datasets: [imagenet, caltech101, pets, cars, flowers102, food101, aircraft, sun397, dtd, eurosat, ucf101]
imbalances: [10, 20, 50]
