"""SOTA: optimal transport over the combined predictions of the text and of one Gaussian mixture per encoder."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor

from ltta.methods.base import Task
from ltta.methods.components.assignments import compute_assignments, compute_confident_means
from ltta.methods.components.class_marginal import Marginal, estimate_log_marginal
from ltta.methods.components.diagonal_gaussian import DiagonalGaussians, SharedVarianceEstimator
from ltta.methods.components.full_dataset import FullDatasetMethod, Solution
from ltta.methods.components.sinkhorn import compute_sinkhorn_biases
from ltta.settings.option_types import Count, Positive

_LIKELIHOOD_TEMPERATURE = 50.0
_SINKHORN_TOLERANCE = 1e-5


class SOTA(FullDatasetMethod):
    """Alternates between transporting the images to the classes and refitting each encoder's Gaussians.

    Hu et al., "SOTA: Self-adaptive Optimal Transport for Zero-Shot Classification with Multiple Foundation Models",
    CVPR 2026.

    Args:
        task: The classification problem.
        epsilon: The weight of the transport plan's entropy.
        iterations: Number of transport problems. The Gaussians are refitted between them.
        sinkhorn_iterations: Maximum number of Sinkhorn iterations per transport problem.
        marginal: The target class frequencies. "uniform" means the task's label prior if it has one, and "estimated"
            uses the zero-shot predictions.
        memory: See `FullDatasetMethod`.
    """

    def __init__(
        self,
        task: Task,
        epsilon: Positive,
        iterations: Count,
        sinkhorn_iterations: Count,
        marginal: Marginal,
        memory: Count,
    ) -> None:
        super().__init__(task, memory)
        self.epsilon = epsilon
        self.iterations = iterations
        self.sinkhorn_iterations = sinkhorn_iterations
        self.marginal = marginal

    @override
    def solve(self, embeddings: Tensor) -> Solution:
        text_probabilities = compute_assignments(self._compute_zero_shot_logits(embeddings))
        embeddings_by_encoder = [part.contiguous() for part in embeddings.split(self.embed_dims, dim=1)]
        estimators = [SharedVarianceEstimator(part) for part in embeddings_by_encoder]
        mixtures = [
            DiagonalGaussians.create_isotropic(compute_confident_means(part, text_probabilities))
            for part in embeddings_by_encoder
        ]
        encoder_weights = embeddings.new_full((len(mixtures),), 1 / len(mixtures))
        log_marginal = self._compute_log_marginal(text_probabilities)

        for iteration in range(1, self.iterations + 1):
            posteriors = _compute_posteriors(mixtures, embeddings_by_encoder)
            scores = self._combine_predictions(text_probabilities, posteriors, encoder_weights)
            biases = compute_sinkhorn_biases(scores, log_marginal, self.sinkhorn_iterations, _SINKHORN_TOLERANCE)
            if iteration < self.iterations:
                assignments = compute_assignments(scores + biases)
                # The official code applies a second softmax to the posteriors, which keeps the weights nearly equal.
                agreements = (posteriors.softmax(2) * assignments).sum((1, 2))
                encoder_weights = agreements / agreements.sum()
                mixtures = [estimator.fit(assignments) for estimator in estimators]

        def predict_unseen(queries: Tensor) -> Tensor:
            query_scores = self._combine_predictions(
                compute_assignments(self._compute_zero_shot_logits(queries)),
                _compute_posteriors(mixtures, queries.split(self.embed_dims, dim=1)),
                encoder_weights,
            )
            return (query_scores + biases).log_softmax(1)

        return Solution((scores + biases).log_softmax(1), predict_unseen)

    def _combine_predictions(self, text_probabilities: Tensor, posteriors: Tensor, encoder_weights: Tensor) -> Tensor:
        """Return the logarithm of the transport kernel, shape (N, C), with a maximum of 0 in each row."""
        scores = torch.tensordot(encoder_weights, posteriors, dims=1).add_(text_probabilities)
        return scores.sub_(scores.amax(1, keepdim=True)).div_(self.epsilon)

    def _compute_log_marginal(self, text_probabilities: Tensor) -> Tensor:
        if self.marginal == "uniform":
            return self.prior_logit_bias.log_softmax(0)
        return estimate_log_marginal(text_probabilities.sum(0))


def _compute_posteriors(mixtures: Sequence[DiagonalGaussians], embeddings_by_encoder: Sequence[Tensor]) -> Tensor:
    """Return each encoder's class probabilities, shape (encoders, N, C)."""
    return torch.stack(
        [
            compute_assignments(mixture.compute_log_likelihoods(embeddings).div_(_LIKELIHOOD_TEMPERATURE))
            for mixture, embeddings in zip(mixtures, embeddings_by_encoder, strict=True)
        ]
    )
