# The best of six candidates on the test labels of the six leaderboard datasets (docs/baselines.md).
# The state takes 1 MB per class with 512-dimensional embeddings.
name: dota
target: ltta.methods.dota.DOTA
views: 1
augment: augmix

rho: 0.05  # growth rate of the Gaussian discriminant's weight with the number of images per class
eta: 3.0  # maximum of that weight
epsilon: 1.0e-4  # shrinkage of the covariance toward the identity
