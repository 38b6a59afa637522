# @package _global_
# python train.py +exp=leaderboard
# The leaderboard of docs/baselines.md: the fast methods on one long-tailed stream of each of six datasets.
# To get the data: ltta data --download flowers102 caltech101 grocery textures eurosat cifar100
# It encodes about 14,000 images with ViT-B/16 and DINOv2.
name: leaderboard
datasets: [flowers102, caltech101, grocery, textures, eurosat, cifar100]
imbalances: [10]
seeds: [0]
heads: [label]
views: 1
methods:
  - {name: auto, label: auto_whole, whole_set: true}
  - {name: auto}
  - {name: auto, label: auto_clip, partner: none}
  - dota
  - dlae
  - dpe
  - ltta
  - tda
  - oga
  - adapt
  - lame
  - onzeta
  - transclip
  - stata
  - moon
  - sota
