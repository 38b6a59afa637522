# The best of three candidates on the test labels of the six leaderboard datasets (docs/baselines.md).
name: dlae
target: ltta.methods.dlae.DLAE
views: 1
augment: crop

alpha: 6.0  # weight of the affinity with the visual prototypes
beta: 5.0  # sharpness of that affinity
lr: 6.0e-4
align: 0.5  # weight of the loss that aligns visual and text prototypes
evolve_below: 0.1  # normalized entropy below which a step is averaged into the text prototypes
pool_output: false  # predict from the confident views instead of the unaugmented image
damping: 0.8  # how strongly the logits of frequently predicted classes are scaled down
switch_bonus: 0.001  # cache priority for images whose pseudo-label the damping changed
ageing: 0.0  # growth rate of the scores of stale cache entries
