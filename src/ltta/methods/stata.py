"""StatA: TransCLIP's mixture, with each class's Gaussian shrunk toward an anchor that comes from the text."""

from typing import override

from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Task
from ltta.methods.components.assignments import compute_class_means, count_predictions
from ltta.methods.components.class_marginal import Marginal
from ltta.methods.components.diagonal_gaussian import DiagonalGaussians, SharedVarianceEstimator
from ltta.methods.components.laplacian_mixture import ClassDensities, LaplacianMixtureMethod, RefitFunction
from ltta.settings.option_types import Count, NonNegative, Positive


class StatA(LaplacianMixtureMethod):
    """Fits one diagonal Gaussian per class. A class with few predicted images stays close to its anchor.

    Zanella et al., "Realistic Test-Time Adaptation of Vision-Language Models", CVPR 2025.

    `LaplacianMixtureMethod` describes the other arguments.

    Args:
        anchor_weight: The number of images that an anchor counts as.
    """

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
        anchors = SharedVarianceEstimator(embeddings).fit(
            probabilities, self._compute_anchors(embeddings, probabilities)
        )
        squared_embeddings = embeddings.square()

        def refit(assignments: Tensor) -> DiagonalGaussians:
            counts = count_predictions(assignments)[:, None]
            sample_weights = counts / (counts + self.anchor_weight)
            sample_means = compute_class_means(embeddings, assignments)
            means = F.normalize(anchors.means.lerp(F.normalize(sample_means), sample_weights))

            # Both variances are about the new means.
            sample_variances = compute_class_means(squared_embeddings, assignments) + means * (means - 2 * sample_means)
            anchor_variances = anchors.variances + (anchors.means - means).square()
            return DiagonalGaussians(means, anchor_variances.lerp(sample_variances, sample_weights))

        return anchors, refit
