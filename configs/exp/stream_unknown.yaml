# @package _global_
# python train.py +exp=stream_unknown
# A quarter of the images belong to no listed class: they are from held-out classes, or from Caltech101.
# The results include AUROC and FPR95. Results: docs/streams.md.
name: stream_unknown
datasets: [flowers102, cars, eurosat]
imbalances: [10]
unknowns: [held_out:0.25, caltech101:0.25]
views: 1
methods: [auto, ltta, tda]
