# The official settings.
name: zero
target: ltta.methods.zero.ZERO
paper: {name: ZERO}
views: 64
augment: crop

voting_share: 0.3  # fraction of the views that vote, in order of increasing entropy
