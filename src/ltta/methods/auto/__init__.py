"""`auto`, this project's own method: a correction to the zero-shot logits, refitted on a memory of past images.

docs/auto.md gives the method as formulas. "Step n" in this package refers to the numbered steps of that page.

Modules:
    method: The `Method` subclass, which schedules the fits along a stream.
    classifier: The result of a fit, for the images of the memory bank and for new ones (step 7).
    fitting: The rounds of one fit (steps 3 to 6).
    schedule: Their number, and their corrections for large sets.
    geometry, whitening: The feature spaces and the nearest neighbors (step 1).
    evidence: What else is measured once per fit (step 2).
    terms: The evidence for each class, which changes with the soft labels.
    outliers: The evidence that an image belongs to no listed class.
    rejection_guard: The evidence that it does, from similar images.
    network: The perceptrons that weigh the evidence.
    markov_filter: The filter for temporally correlated labels (step 8).
    memory: The memory bank, with near-duplicate merging and eviction.
    examples: Insertion and removal of the memory bank's labelled examples.
    example_bonus: Their correction of the zero-shot logits.
    state: Serialization of the memory bank.

Tensor shapes use N for the images of the memory bank, M for images that are predicted, C for classes, and D for the sum
of the encoders' embedding dimensions. D_e is the embedding dimension of encoder e. Encoder 0 is the backbone, and
encoder 1 is the optional auxiliary encoder.
"""

from ltta.methods.auto.method import Auto

__all__ = ["Auto"]
