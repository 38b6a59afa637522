# Wang et al., "Long-tailed Test-Time Adaptation for Vision-Language Models", ICLR 2026. See docs/ltta.md.
name: ltta
target: ltta.methods.ltta.LTTA
paper: {name: L-TTA, prompts: cupl}
views: 16

# The paper's hyperparameters
eta: 1.0  # weight of the class re-allocation loss (Eq. 11)
k: 0.3  # number of hyper-class vectors, as a fraction of the number of classes
beta: 1.0  # exponent of (1 - P) in balanced entropy minimization (Eq. 9)
lambda1: 6.0  # scale of the affinity function (Eq. 8)
lambda2: 6.0  # sharpness of the affinity function (Eq. 8)
temperature: 2.0  # softmax temperature inside the entropy loss
lr: 6.0e-4  # learning rate of the hyper-class vectors

# Components, for ablations
deterministic: true  # deterministic prototypes (Eq. 4)
exclusionary: true  # exclusionary prototypes (Eq. 5)
shortcuts: true  # rebalancing shortcuts (Eq. 6)
balance: bem  # logit adjustment inside the entropy loss; `none` is plain entropy

# Choices that the paper leaves open; docs/ltta.md compares the alternatives
threshold: per_class  # update rule of the entropy threshold
spare_unseen: true  # a class without a deterministic prototype gets the highest affinity of those with one
weigh_exclusion: true  # weight each view by its exclusion weight in Eq. 5
shortcut_start: 0.02  # initial L2 norm of each hyper-class vector
keep_shortcuts: true  # carry the hyper-class vectors over to the next image
attention_scale: 1.0  # factor on the attention logits in Eq. 6
normalise: false  # L2-normalize the prototypes after Eq. 6
combine_views: plain  # the embedding to classify; `plain` is the unaugmented image
