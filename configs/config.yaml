# The settings of a run, described in docs/experiments.md. Each list is one axis of the grid of streams.
defaults:
  - _self_
  - method: ltta
  - trainer: default
  - callbacks/stages
  - callbacks: none
  - logger: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: run
datasets: [imagenet, caltech101, pets, cars, flowers102, food101, aircraft, sun397, dtd, eurosat, ucf101]
data_root: data
split: test
imbalances: [10, 20, 50]
seeds: [0, 1, 2, 3, 4]
heads: [label]
orders: [shuffled]
corruptions: [none]
domains: [none]  # other datasets with the same classes; see docs/streams.md
unknowns: [none]  # a share of images that belong to no listed class
max_images: null

methods: []  # several methods, instead of `method`
views: null  # views per image; null uses each method's default
preset: null
backbone: vit_b16
backbones: []  # several backbones, instead of `backbone`
weights: null
prompts: cupl
prior: null  # a label prior from a GLA experiment (priors/*.json), subtracted from the zero-shot logits
oracle: false  # marks results whose settings were selected using their test labels
shots: null  # labelled images per class, in the gla_* experiments
precision: auto
device: auto

output_dir: null  # null creates a new directory under outputs/
cache_dir: null  # null uses the user's cache directory

hydra:
  run:
    dir: .
  sweep:
    dir: outputs/${name}/multirun_${now:%Y-%m-%d_%H-%M-%S}
  output_subdir: null
