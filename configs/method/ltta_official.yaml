# L-TTA as its authors' code computes it; see docs/ltta.md. The values are those of the official ImageNet config.
name: ltta_official
target: ltta.methods.ltta_official.LTTAOfficial
paper: {name: L-TTA, prompts: cupl}
views: 16  # as in the paper; the official default is views=64 method.augment=augmix

lambda1: 6.0  # weight of the affinity with the deterministic prototypes
lambda2: 5.0  # sharpness of that affinity
exclusion_weight: 0.117  # weight of the affinity with the exclusionary cache
lr: 3.0e-3  # learning rate of the shortcut
eta: 1.0  # weight of the class re-allocation loss
k: 0.5  # number of hyper-class vectors, as a fraction of the number of classes
temperature: 1.0  # softmax temperature inside the entropy loss
class_counts: predicted  # `oracle` counts the true labels, as the official code does, and marks the results
pool_output: false  # predict from the confident views instead of the unaugmented image
