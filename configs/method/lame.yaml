# The official settings. Transductive: each prediction depends on the full batch.
name: lame
target: ltta.methods.lame.LAME
views: 1
augment: crop

kernel: rbf
neighbours: 5
batch_size: 16
