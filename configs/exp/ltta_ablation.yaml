# @package _global_
# python train.py +exp=ltta_ablation
# Table 6 of the L-TTA paper: deterministic (DP) and exclusionary (EP) prototypes, rebalancing shortcuts (RS) and BEM.
# The paper's accuracy / macro-F1 on ImageNet is 68.68 / 63.40 with DP alone and 71.30 / 65.83 with all components.
# It uses the embeddings that ltta_cdb caches. Results: docs/ltta.md.
name: ltta_ablation
imbalances: [10]
methods:
  - {name: ltta, label: DP, exclusionary: false, shortcuts: false}
  - {name: ltta, label: DP+RS, exclusionary: false, balance: none}
  - {name: ltta, label: EP, deterministic: false, shortcuts: false}
  - {name: ltta, label: EP+RS, deterministic: false, balance: none}
  - {name: ltta, label: DP+EP, shortcuts: false}
  - {name: ltta, label: DP+EP+RS, balance: none}
  - {name: ltta, label: DP+EP+RS+BEM}
