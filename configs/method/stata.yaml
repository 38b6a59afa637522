# The official settings. Not causal: each prediction depends on the whole stream.
name: stata
target: ltta.methods.stata.StatA
views: 1
partner: none  # with an auxiliary encoder, the mixture and the graph use the concatenated embeddings

anchor_weight: 1.0  # shrinkage of each class toward its text embedding
text_weight: 1.0  # weight of the zero-shot log-probabilities
graph_weight: 1.0  # weight of the neighbors' assignments
neighbours: 3
iterations: 10
marginal: uniform  # the mixing weights; `estimated` fits them without labels
memory: 20000  # maximum number of images that the labeller fits on
