"""Estimation of the class frequencies without labels, for methods that would assume equal class sizes."""

from typing import Literal

from torch import Tensor

Marginal = Literal["uniform", "estimated"]

_PSEUDOCOUNT = 0.5
# The counts also contain the classifier's bias, which the full counts would preserve.
_COUNT_EXPONENT = 0.5


def estimate_log_marginal(soft_counts: Tensor) -> Tensor:
    """Return log class frequencies that are proportional to the square roots of the smoothed counts.

    Args:
        soft_counts: Sums of predicted probabilities, shape (..., C).
    """
    return (soft_counts + _PSEUDOCOUNT).log_().mul_(_COUNT_EXPONENT).log_softmax(-1)
