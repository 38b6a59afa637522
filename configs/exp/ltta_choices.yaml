# @package _global_
# python train.py +exp=ltta_choices
# Each implementation choice that the L-TTA paper leaves open, against its alternatives, one change at a time.
# The combine_views entries differ from the default only with several views. Results: docs/ltta.md.
name: ltta_choices
datasets: [caltech101, flowers102, eurosat]
imbalances: [10]
methods:
  - {name: ltta, label: default}
  - {name: ltta, label: literal reading, threshold: literal, spare_unseen: false, weigh_exclusion: false}
  - {name: ltta, label: threshold=literal, threshold: literal}
  - {name: ltta, label: threshold=shared, threshold: shared}
  - {name: ltta, label: threshold=all, threshold: all}
  - {name: ltta, label: spare_unseen=false, spare_unseen: false}
  - {name: ltta, label: weigh_exclusion=false, weigh_exclusion: false}
  - {name: ltta, label: shortcut_start=0.3, shortcut_start: 0.3}
  - {name: ltta, label: keep_shortcuts=false, keep_shortcuts: false}
  - {name: ltta, label: attention_scale=100, attention_scale: 100}
  - {name: ltta, label: normalise=true, normalise: true}
  - {name: ltta, label: balance=bem_minus, balance: bem_minus}
  - {name: ltta, label: temperature=1, temperature: 1}
  - {name: ltta, label: lr=1e-4, lr: 1.0e-4}
  - {name: ltta, label: eta=0, eta: 0}
  - {name: ltta, label: combine_views=confident, combine_views: confident}
  - {name: ltta, label: combine_views=mean, combine_views: mean}
