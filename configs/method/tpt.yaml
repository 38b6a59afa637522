# The official settings for the cross-domain datasets.
name: tpt
target: ltta.methods.tpt.PromptTuning
paper: {name: TPT}
views: 64
augment: augmix
templates: ["a photo of a {}."]

lr: 5.0e-3
steps: 1
