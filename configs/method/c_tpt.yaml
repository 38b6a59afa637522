# The official settings for the cross-domain datasets.
name: c_tpt
target: ltta.methods.tpt.CTPT
paper: {name: C-TPT}
views: 64
augment: augmix
templates: ["a photo of a {}."]

lr: 5.0e-3
steps: 1
weight: 50.0  # weight of the text dispersion regularizer
