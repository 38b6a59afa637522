# The official settings for the cross-domain datasets.
name: o_tpt
target: ltta.methods.tpt.OTPT
paper: {name: O-TPT}
views: 64
augment: augmix
templates: ["a photo of a {}."]

lr: 5.0e-3
steps: 1
weight: 18.0  # weight of the orthogonality regularizer
