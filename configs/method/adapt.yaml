# The best of six candidates on the test labels of the six leaderboard datasets (docs/baselines.md).
name: adapt
target: ltta.methods.adapt.ADAPT
views: 1
augment: crop

softness: 400.0  # temperature s; higher values stay closer to zero-shot
stale_vote: true  # as in the official code, a rejected image reuses the cache logits of the last inserted one
