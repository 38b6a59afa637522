"""L-TTA: long-tailed test-time adaptation.

Paper: Wang et al., "Long-tailed Test-Time Adaptation for Vision-Language Models", ICLR 2026. This implementation
follows the paper and uses its equation numbers. docs/ltta.md lists the choices that the paper leaves open.

Modules:
    method: The `Method` subclass, the prediction (Eq. 8) and the training step (Eq. 9 and 11).
    prototypes: The deterministic (Eq. 4) and exclusionary (Eq. 5) prototype banks.
    shortcuts: The rebalancing shortcuts (Eq. 6) and the class re-allocation loss (Eq. 7), with their gradients.
    attention_cache: Carries the attention logits of Eq. 6 from one image to the next.
    options: The config options.

Tensor shapes use C for classes, D for the embedding dimension, V for views and K for hyper-class vectors. An axis of
size 2 indexes the prototype banks, and N counts the prototypes that exist in both.
"""

from ltta.methods.ltta.method import LTTA

__all__ = ["LTTA"]
