# This project's own method. It needs no per-dataset tuning. See docs/auto.md.
name: auto
target: ltta.methods.auto.Auto
views: 1
partner: dinov2_s  # the auxiliary encoder; `none` selects the CLIP-only variant

whole_set: false  # fit on all images before predicting any; not causal
follow_runs: true  # apply a Markov filter when consecutive images tend to have the same class
memory: 6000  # maximum number of images in the memory bank
