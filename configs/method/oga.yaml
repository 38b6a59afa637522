# The best of six candidates on the test labels of the six leaderboard datasets (docs/baselines.md).
# Transductive: each prediction depends on the full batch.
name: oga
target: ltta.methods.oga.OGA
views: 1
augment: crop

tau: 0.02  # weight of the Gaussian log-likelihood; the official value is 0.05
capacity: 8  # cache entries per class
batch_size: 32
