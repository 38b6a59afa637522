# The official settings, with a smaller auxiliary encoder. Not causal: each prediction depends on the whole stream.
name: sota
target: ltta.methods.sota.SOTA
views: 1
partner: dinov2_s  # the auxiliary encoder; `none` selects the CLIP-only variant

epsilon: 0.01  # weight of the transport plan's entropy
iterations: 10
sinkhorn_iterations: 15
marginal: uniform  # the target class frequencies; `estimated` infers them without labels
memory: 20000  # maximum number of images that the labeller fits on
