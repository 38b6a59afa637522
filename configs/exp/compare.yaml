# @package _global_
# python train.py +exp=compare
# Several methods on identical streams, with the same prompts and one view. Select others with methods=[tda,dpe].
# The last four classify the whole stream jointly, and are marked as not causal.
# With cached embeddings it takes minutes, mostly in DOTA and ADAPT. Results: docs/baselines.md.
name: compare
imbalances: [10]
views: 1
methods: [auto, ltta, tda, dpe, dlae, dota, adapt, oga, lame, onzeta, transclip, stata, moon, sota]
