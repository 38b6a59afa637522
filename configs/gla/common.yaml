# The defaults of the gla_* experiments, described in docs/gla.md.
defaults:
  - recipes@recipes
  - _self_

models: []  # linear_probe, end_to_end, prompt, erm, lws, logit_adjustment, balanced_softmax, ballad
encoder: tuned  # for the last five models; `frozen` trains on cached embeddings
plain_ensembles: true  # also evaluate the plain ensemble and WiSE-FT
transfer: false  # evaluate each backbone with every backbone's prior
prior_spread: 1  # expected standard deviation of the log prior; null disables this regularizer, as in the paper

imbalance: 1  # imbalance ratio to which the training images are subsampled
most_a_class: null  # maximum number of training images per class
validation_a_class: 20  # maximum number of validation images per class

# If set, these override the values in gla.recipes for all models.
lr: null
epochs: null
batch_size: null

ensemble_for: [imagenet, imagenet_lt, caltech101, cifar100]  # with prompts=template, these use CLIP's 80 templates
variants:  # per training dataset, further datasets to evaluate on if they are available
  imagenet: [imagenet_v2, imagenet_sketch, imagenet_a, imagenet_r]
