# @package _global_
# python train.py +exp=balance_plugins
# Table 10 of the L-TTA paper: logit adjustment (LA), balanced softmax (BS) and BEM, applied to MTA, DPE and L-TTA.
# All use the same 16 cropped views, which ltta_cdb caches. It has not been run on complete real streams.
name: balance_plugins
imbalances: [10]
views: 16
methods:
  - {name: mta}
  - {name: mta, label: mta+LA, balance: logit_adjustment}
  - {name: mta, label: mta+BS, balance: balanced_softmax}
  - {name: mta, label: mta+BEM, balance: bem}
  - {name: dpe, augment: crop}
  - {name: dpe, label: dpe+LA, augment: crop, balance: logit_adjustment}
  - {name: dpe, label: dpe+BS, augment: crop, balance: balanced_softmax}
  - {name: dpe, label: dpe+BEM, augment: crop, balance: bem}
  - {name: ltta, label: ltta without BEM, balance: none}
  - {name: ltta, label: ltta+LA, balance: logit_adjustment}
  - {name: ltta, label: ltta+BS, balance: balanced_softmax}
  - {name: ltta, label: ltta+BEM}
