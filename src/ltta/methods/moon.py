"""MOON: a von Mises–Fisher mixture over the whole set, with shrinkage toward the text embeddings."""

import math
from dataclasses import dataclass
from typing import override

from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Task
from ltta.methods.components.assignments import compute_class_means, count_predictions
from ltta.methods.components.class_marginal import Marginal
from ltta.methods.components.laplacian_mixture import ClassDensities, LaplacianMixtureMethod, RefitFunction
from ltta.settings.option_types import Count, NonNegative, Positive
from ltta.utils.ops import linear

_MAX_RESULTANT_LENGTH = 0.999
_MIN_CONCENTRATION = 1e-6
_MAX_REFITTED_CONCENTRATION = 500.0
# Keeps the total weight of a class positive if all predictions are uniform.
_MIN_IMAGE_WEIGHT = 1e-6


class MOON(LaplacianMixtureMethod):
    """Fits one von Mises–Fisher density per class. Classes that zero-shot rarely predicts are shrunk the most.

    "Von Mises-Fisher Mixture Model with Dynamic Shrinkage for Realistic Test-Time Transduction", arXiv:2607.15851.

    `LaplacianMixtureMethod` describes the other arguments.

    Args:
        anchor_weight: The number of images that the text embedding of the best-supported class counts as.
    """

    propagation_steps = 1

    def __init__(
        self,
        task: Task,
        anchor_weight: Positive,
        text_weight: Positive,
        graph_weight: NonNegative,
        neighbours: Count,
        iterations: Count,
        marginal: Marginal,
        memory: Count,
    ) -> None:
        super().__init__(task, text_weight, graph_weight, neighbours, iterations, marginal, memory)
        self.anchor_weight = anchor_weight

    @override
    def initialize_mixture(self, embeddings: Tensor, probabilities: Tensor) -> tuple[ClassDensities, RefitFunction]:
        anchors = self._compute_anchors(embeddings, probabilities)
        class_support = probabilities.mean(0).sqrt() * probabilities.amax(0).sqrt()
        anchor_counts = self.anchor_weight * class_support.amax() / class_support
        max_entropy = math.log(max(2, self.classes))

        def refit(assignments: Tensor) -> _VonMisesFisher:
            entropies = -assignments.log().mul_(assignments).sum(1, keepdim=True)
            image_weights = (1 - entropies / max_entropy).clamp_min_(_MIN_IMAGE_WEIGHT)
            sample_means = compute_class_means(embeddings, assignments * image_weights)
            counts = count_predictions(assignments)
            resultants = anchors.lerp(sample_means, (counts / (counts + anchor_counts))[:, None])
            concentrations = _estimate_concentrations(resultants.norm(dim=1), embeddings.shape[1])
            return _VonMisesFisher(F.normalize(resultants), concentrations.clamp_max(_MAX_REFITTED_CONCENTRATION))

        mean_cosines = (compute_class_means(embeddings, probabilities) * anchors).sum(1)
        return _VonMisesFisher(anchors, _estimate_concentrations(mean_cosines, embeddings.shape[1])), refit


@dataclass(frozen=True)
class _VonMisesFisher:
    """One density per class, with unit `directions` of shape (C, D) and positive `concentrations` of shape (C,)."""

    directions: Tensor
    concentrations: Tensor

    def compute_log_likelihoods(self, embeddings: Tensor) -> Tensor:
        # The normalizer is the asymptotic form for a large concentration.
        log_normalizers = (embeddings.shape[1] - 1) / 2 * self.concentrations.log() - self.concentrations
        return linear(embeddings, self.directions).mul_(self.concentrations).add_(log_normalizers)


def _estimate_concentrations(resultant_lengths: Tensor, embed_dim: int) -> Tensor:
    """Approximate the maximum-likelihood concentration as r(D − r²) / (1 − r²), for mean resultant lengths r."""
    lengths = resultant_lengths.clamp(0, _MAX_RESULTANT_LENGTH)
    return (lengths * (embed_dim - lengths.square()) / (1 - lengths.square())).clamp_min(_MIN_CONCENTRATION)
