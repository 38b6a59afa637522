"""Zero-shot classification, without adaptation."""

from typing import override

from torch import Tensor

from ltta.methods.base import Batch, Method


class ZeroShot(Method):
    """Zero-shot CLIP. With several views per image, it returns the mean of their logits.

    Radford et al., "Learning Transferable Visual Models From Natural Language Supervision", ICML 2021.
    """

    batch_size = 256
    learns = False

    @override
    def predict(self, batch: Batch) -> Tensor:
        return self.zero_shot(batch.views.mean(1))
