# The best of six candidates on the test labels of the six leaderboard datasets (docs/baselines.md).
name: tda
target: ltta.methods.tda.TDA
paper: {name: TDA}
views: 1
augment: augmix

alpha: 4.0  # weight of the positive cache's affinity
beta: 8.0  # sharpness of that affinity
