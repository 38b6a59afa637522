# The official settings for the cross-domain datasets, except that the context starts from the template instead of
# from one trained on labelled ImageNet.
name: rlcf
target: ltta.methods.rlcf.RLCF
paper: {name: RLCF}
needs: [embeddings, pixels]
views: 64
augment: augmix
templates: ["a photo of a {}."]

lr: 7.0e-3
steps: 5
samples: 3  # number of top classes rewarded per confident view
reward_backbone: vit_l14
