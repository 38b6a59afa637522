"""Updates of the two prototype banks (Eq. 4 and 5), and the entropy threshold that selects views for Eq. 4."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

type ThresholdRule = Literal["per_class", "shared", "literal", "all"]

# Indices of the prototype banks.
DETERMINISTIC = 0
EXCLUSIONARY = 1
NUM_BANKS = 2

_MIN_NORM = 1e-12


class ExistingPrototypes:
    """A copy of the N prototypes that have been updated at least once. The others take no part in Eq. 6 to 8.

    Args:
        prototypes: Both banks, shape (2, C, D).
        prototype_weights: Positive where a prototype exists, shape (2, C).
        bank_signs: The sign of each bank in Eq. 8, shape (2,).

    Attributes:
        row_indices: The index of each prototype among the 2C rows of both banks, in increasing order, shape (N,).
        class_indices: The class of each prototype, shape (N,).
        vectors: Shape (N, D).
        signs: The sign of each prototype's bank, shape (N,).
        bank_sizes: The number of prototypes in each bank.
    """

    def __init__(self, prototypes: Tensor, prototype_weights: Tensor, bank_signs: Tensor) -> None:
        bank_indices, self.class_indices = prototype_weights.nonzero(as_tuple=True)
        self.row_indices = self.class_indices.add(bank_indices, alpha=prototype_weights.shape[1])
        self.vectors = prototypes.flatten(0, 1).index_select(0, self.row_indices)
        self.signs = bank_signs.index_select(0, bank_indices)
        self.bank_sizes: list[int] = bank_indices.bincount(minlength=NUM_BANKS).tolist()


def update_deterministic_prototype(*, prototype: Tensor, count: Tensor, selected_views: Tensor) -> None:
    """Apply Eq. 4 in place: v ← normalize(count · v + mean of the selected views).

    Args:
        prototype: The predicted class's prototype v, shape (D,). Modified in place.
        count: Number of earlier updates of that prototype; a scalar.
        selected_views: Unit embeddings of the views that passed the entropy threshold, shape (V, D), with V ≥ 1.
    """
    prototype.mul_(count).add_(selected_views.mean(0))
    _normalize_in_place(prototype)


def compute_exclusion_weights(probabilities: Tensor) -> Tensor:
    """Compute φ = 1 − p / max(p) of Eq. 5, for class probabilities p of shape (V, C).

    φ is 0 for a view's most probable class, and close to 1 for a class that the view rules out.
    """
    return 1 - probabilities / probabilities.amax(-1, keepdim=True)


def update_exclusionary_prototypes(
    *, prototypes: Tensor, prototype_weights: Tensor, views: Tensor, view_weights: Tensor
) -> Tensor:
    """Apply Eq. 5 in place, for all views at once: u ← normalize(prototype weight · u + weighted sum of the views).

    Args:
        prototypes: The exclusionary prototypes u, shape (C, D). Modified in place.
        prototype_weights: Sum of φ over all earlier views, shape (C,).
        views: Unit embeddings of one image, shape (V, D).
        view_weights: Weight of each view in each class's prototype, shape (V, C).

    Returns:
        The norms that the prototypes were divided by, shape (C, 1).
    """
    prototypes.mul_(prototype_weights.unsqueeze(1))
    prototypes.addmm_(view_weights.T, views)
    return _normalize_in_place(prototypes)


def _normalize_in_place(vectors: Tensor) -> Tensor:
    """Divide `vectors`, shape (..., D), by their L2 norms, and return the norms, shape (..., 1)."""
    norms = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_min_(_MIN_NORM)
    vectors.div_(norms)
    return norms


class EntropyThreshold(nn.Module):
    """The threshold θ of Eq. 4: a running mean of each image's lowest view entropy.

    Args:
        num_classes: C.
        rule: One of the following, which docs/ltta.md compares.
            "per_class": one θ per predicted class, updated by every image.
            "shared": one θ, updated by every image.
            "literal": one θ, updated only if a view passes, as in the paper's text. θ can then only decrease.
            "all": no threshold; every view passes.

    Attributes:
        thresholds: θ in nats; shape (C,) for "per_class", and (1,) otherwise.
        counts: Number of updates of each θ, in the same shape.
    """

    thresholds: Tensor
    counts: Tensor

    def __init__(self, num_classes: int, rule: ThresholdRule) -> None:
        super().__init__()
        self.rule = rule
        num_thresholds = num_classes if rule == "per_class" else 1
        # θ starts above the maximum entropy, so that the first image passes.
        initial_threshold = math.log(num_classes) + 1
        self.register_buffer("thresholds", torch.full((num_thresholds,), initial_threshold))
        self.register_buffer("counts", torch.zeros(num_thresholds))

    def select_and_update(self, entropies: Tensor, label: int) -> Tensor:
        """Select the views whose entropy is at most θ, and then update θ.

        Args:
            entropies: Entropy of each view of one image, shape (V,).
            label: The image's predicted class.

        Returns:
            Boolean mask of the selected views, shape (V,).
        """
        if self.rule == "all":
            return torch.ones_like(entropies, dtype=torch.bool)

        index = label if self.rule == "per_class" else 0
        threshold = self.thresholds[index]
        is_selected = entropies <= threshold
        if self.rule == "literal" and not is_selected.any():
            return is_selected

        count = self.counts[index].add_(1)
        threshold.addcdiv_(entropies.min() - threshold, count)
        return is_selected
