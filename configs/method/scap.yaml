# The official settings for ImageNet-A; there are none for the cross-domain datasets. One batch of views takes 1.2 GB.
name: scap
target: ltta.methods.scap.SCAP
paper: {name: SCAP}
needs: [pixels]
views: 64
augment: window
templates:
  ["a low resolution photo of the {}", "a photo of the large {}", "itap of a {}", "a bad photo of the {}",
   "a {} in a video game", "art of the {}", "a photo of the small {}", "a dark photo of a {}"]

lr: 5.0e-3
likeness: 0.65  # cosine similarity above which two images with the same pseudo-label share a clique
concentration: 1.0  # weight of the variance of a clique's embeddings in its loss
decay: 1.1  # exponent with which a clique's effect on another class falls with their divergence
ensemble: 0.6  # weight of the untuned templates in the class embeddings
output: pooled  # mean logits of the confident views before the image's own step, as in the published results
batch_size: 128
