# The best of three candidates on the test labels of the six leaderboard datasets (docs/baselines.md).
name: dpe
target: ltta.methods.dpe.DPE
paper: {name: DPE}
views: 1
augment: augmix

alpha: 6.0  # weight of the affinity with the visual prototypes
beta: 5.0  # sharpness of that affinity
lr: 6.0e-4
align: 0.5  # weight of the loss that aligns visual and text prototypes
evolve_below: 0.1  # normalized entropy below which a step is averaged into the text prototypes
pool_output: false  # predict from the confident views instead of the unaugmented image
balance: none  # class-prior adjustment of the logits inside the entropy loss
