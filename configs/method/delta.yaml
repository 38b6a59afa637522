# The official settings. A vision transformer has no batch norms, so its layer norms are tuned and only the class
# reweighting applies.
name: delta
target: ltta.methods.delta.DELTA
needs: [pixels]
views: 1

lr: 2.5e-4
weigh_entropy: false  # the Ent-W variant, which weights images by their confidence
batch_size: 64
