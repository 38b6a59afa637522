# @package _global_
# python train.py +exp=compare_slow
# The methods that use many views or train an encoder, each with its official views and templates.
# They take 1 to 60 seconds per image on two cores, so the streams are truncated.
name: compare_slow
imbalances: [10]
seeds: [0]
prompts: plain
max_images: 128
methods: [mta, zero, tpt, c_tpt, o_tpt, rlcf, watt, clipartt, scap, sar, delta]
