"""Adjustment of logits by a running class prior, for use inside an entropy loss (L-TTA, Eq. 9 and Table 10)."""

from typing import Literal

import torch
from torch import Tensor, nn

type BalanceKind = Literal["none", "bem", "bem_minus", "logit_adjustment", "balanced_softmax"]


class RunningClassPrior(nn.Module):
    """Estimates class frequencies from pseudo-labels. Each count starts at 1, so that its logarithm is finite."""

    counts: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.ones(num_classes))

    def update(self, logits: Tensor) -> None:
        """Count the argmax of each row of `logits`, shape (N, C)."""
        self.counts.index_add_(0, logits.argmax(1), logits.new_ones(len(logits)))

    def get_frequencies(self) -> Tensor:
        """Return the normalized counts, shape (C,)."""
        return self.counts / self.counts.sum()


def adjust_logits(logits: Tensor, frequencies: Tensor, kind: BalanceKind, beta: float = 1.0) -> Tensor:
    """Adjust logits z by the class prior π.

    Args:
        logits: Shape (..., C).
        frequencies: π, shape (C,).
        kind: A value of the method option `balance`. With p = softmax(z), the result is z for "none",
            z − ln π for "logit_adjustment", z + ln π for "balanced_softmax", z + (1 − p)^β ln π for "bem"
            (balanced entropy minimization), and z − (1 − p)^β ln π for "bem_minus".
        beta: The exponent β.
    """
    if kind == "none":
        return logits
    log_prior = frequencies.log()
    if kind == "logit_adjustment":
        return logits - log_prior
    if kind == "balanced_softmax":
        return logits + log_prior
    # Detached, because the derivative of the weight is infinite at p = 1 when β < 1.
    focal_weight = (1 - logits.detach().softmax(-1)) ** beta
    if kind == "bem_minus":
        return logits - focal_weight * log_prior
    return logits + focal_weight * log_prior
