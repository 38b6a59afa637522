"""Entropy, the selection and aggregation of an image's confident views, and the cache affinity kernel."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """Compute the entropy, in nats, of the softmax over the last dimension."""
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def differentiate_entropy(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the entropy H of `logits`, shape (C,), and its gradient −p·(ln p + H) with respect to them."""
    log_probabilities = logits.log_softmax(0)
    negative_probabilities = log_probabilities.exp().neg_()
    nats = negative_probabilities.dot(log_probabilities)
    return nats, negative_probabilities.mul_(log_probabilities.add_(nats))


def marginal_entropy(logits: Tensor) -> Tensor:
    """Compute the entropy of the mean prediction over views, from `logits` of shape (V, C)."""
    return entropy(logits.log_softmax(1).logsumexp(0))


def normalize_entropy(nats: float, num_classes: int) -> float:
    """Divide an entropy in nats by the maximum entropy in bits, as TDA's official code does.

    The result is therefore at most ln 2, not 1. The published thresholds depend on this.
    """
    return nats / math.log2(num_classes)


def select_confident_views(logits: Tensor, fraction: float = 0.1) -> Tensor:
    """Select the views with the lowest entropy.

    Args:
        logits: Shape (V, C).
        fraction: Fraction of the views to select. The count is rounded down, but is at least 1.

    Returns:
        View indices in order of increasing entropy.
    """
    if len(logits) == 1:
        return torch.zeros(1, dtype=torch.long, device=logits.device)
    selected_count = max(1, int(fraction * len(logits)))
    return entropy(logits).argsort(stable=True)[:selected_count]


def compute_affinity(cosines: Tensor, weight: float, sharpness: float) -> Tensor:
    """Convert cosine similarities to logits with Tip-Adapter's kernel, `weight * exp(-sharpness * (1 - cosines))`."""
    return weight * torch.exp(sharpness * (cosines - 1))


class ViewAggregate(NamedTuple):
    """Means over some views of one image.

    Attributes:
        embedding: Mean embedding, not renormalized, shape (D,).
        logits: Mean logits, shape (C,).
        probabilities: Mean probabilities, shape (C,).
        entropy: Entropy of `probabilities`, in nats.
        label: Pseudo-label: the argmax of `logits`, not of `probabilities`.
    """

    embedding: Tensor
    logits: Tensor
    probabilities: Tensor
    entropy: float
    label: int


def aggregate_views(views: Tensor, logits: Tensor) -> ViewAggregate:
    """Average the given views of one image.

    Args:
        views: Embeddings, shape (V, D).
        logits: Shape (V, C).
    """
    if len(views) == 1:
        mean_embedding = views[0]
        mean_logits = logits[0]
        mean_probabilities = logits[0].softmax(0)
    else:
        mean_embedding = views.mean(0)
        mean_logits = logits.mean(0)
        mean_probabilities = logits.softmax(1).mean(0)
    return ViewAggregate(
        embedding=mean_embedding,
        logits=mean_logits,
        probabilities=mean_probabilities,
        entropy=torch.special.entr(mean_probabilities).sum().item(),
        label=int(mean_logits.argmax()),
    )


def aggregate_confident_views(views: Tensor, logits: Tensor) -> ViewAggregate:
    """Apply `aggregate_views` to the views that `select_confident_views` selects."""
    if len(views) == 1:
        return aggregate_views(views, logits)
    view_indices = select_confident_views(logits)
    return aggregate_views(views[view_indices], logits[view_indices])
