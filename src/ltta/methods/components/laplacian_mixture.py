"""The optimization that TransCLIP, StatA and MOON share: a mixture model with a text prior and graph smoothing."""

import math
from collections.abc import Callable
from typing import Protocol, override

import torch
from torch import Tensor

from ltta.methods.base import Task
from ltta.methods.components.assignments import compute_assignments, compute_confident_means
from ltta.methods.components.class_marginal import Marginal, estimate_log_marginal
from ltta.methods.components.full_dataset import FullDatasetMethod, Solution
from ltta.methods.components.knn_graph import KnnGraph
from ltta.settings.option_types import Count, NonNegative, Positive

# The official implementations divide the log-likelihoods by this constant.
_LIKELIHOOD_TEMPERATURE = 50.0


class ClassDensities(Protocol):
    """The components of a mixture model, one per class."""

    def compute_log_likelihoods(self, embeddings: Tensor) -> Tensor:
        """Map `embeddings`, shape (N, D), to log densities of shape (N, C), up to a term shared by all classes."""


type RefitFunction = Callable[[Tensor], ClassDensities]
"""Maps soft assignments of shape (N, C) to the densities that are fitted to them."""


class LaplacianMixtureMethod(FullDatasetMethod):
    """Alternates between fitting class densities p and updating z ← softmax(λ·ln y + ln p / 50 + γ·Az).

    Here y is the zero-shot prediction, and A is the affinity matrix of `KnnGraph`. The densities and the graph use the
    L2-normalized concatenation of all encoders' embeddings. A subclass implements `initialize_mixture`.

    Args:
        task: The classification problem.
        text_weight: λ.
        graph_weight: γ.
        neighbours: Number of nearest neighbors of each image in the graph.
        iterations: Number of times that the densities are refitted.
        marginal: With "estimated", each refit also estimates the mixing weights, which are otherwise equal.
        memory: See `FullDatasetMethod`.

    Attributes:
        propagation_steps: Number of updates of z after each fit.
    """

    propagation_steps = 5

    def __init__(
        self,
        task: Task,
        text_weight: Positive,
        graph_weight: NonNegative,
        neighbours: Count,
        iterations: Count,
        marginal: Marginal,
        memory: Count,
    ) -> None:
        super().__init__(task, memory)
        self.text_weight = text_weight
        self.graph_weight = graph_weight
        self.neighbor_count = neighbours
        self.iterations = iterations
        self.marginal = marginal

    def initialize_mixture(self, embeddings: Tensor, probabilities: Tensor) -> tuple[ClassDensities, RefitFunction]:
        """Return the initial densities, and the function that refits them.

        Args:
            embeddings: L2-normalized, shape (N, sum(embed_dims)).
            probabilities: The zero-shot predictions, shape (N, C).
        """
        raise NotImplementedError

    @override
    def solve(self, embeddings: Tensor) -> Solution:
        zero_shot_logits = self._compute_zero_shot_logits(embeddings)
        unit_embeddings = self._normalize(embeddings)
        graph = KnnGraph(unit_embeddings, self.neighbor_count)
        assignments = compute_assignments(zero_shot_logits)
        densities, refit = self.initialize_mixture(unit_embeddings, assignments)
        log_marginal = zero_shot_logits.new_zeros(self.classes)

        def compute_unary_terms(queries: Tensor, text_logits: Tensor) -> Tensor:
            unary_terms = densities.compute_log_likelihoods(queries).div_(_LIKELIHOOD_TEMPERATURE)
            return unary_terms.add_(text_logits, alpha=self.text_weight).add_(log_marginal)

        for iteration in range(self.iterations + 1):
            if iteration > 0:
                densities = refit(assignments)
                if self.marginal == "estimated":
                    log_marginal = estimate_log_marginal(assignments.sum(0))
            unary_terms = compute_unary_terms(unit_embeddings, zero_shot_logits)
            for _ in range(self.propagation_steps):
                logits = torch.add(unary_terms, graph.propagate(assignments), alpha=self.graph_weight)
                assignments = compute_assignments(logits)

        def predict_unseen(queries: Tensor) -> Tensor:
            unit_queries = self._normalize(queries)
            query_logits = compute_unary_terms(unit_queries, self._compute_zero_shot_logits(queries))
            query_logits.add_(graph.propagate_to(unit_queries, assignments), alpha=self.graph_weight)
            return query_logits.log_softmax(1)

        return Solution(logits.log_softmax(1), predict_unseen)

    def _compute_anchors(self, embeddings: Tensor, probabilities: Tensor) -> Tensor:
        """Return the text embeddings in the space of `initialize_mixture`, shape (C, sum(embed_dims)).

        The auxiliary encoder has no text embeddings, so the means of its most confident images replace them.
        """
        if len(self.embed_dims) == 1:
            return self.text_embeddings
        auxiliary_anchors = compute_confident_means(embeddings[:, self.embed_dim :], probabilities)
        return self._normalize(torch.cat([self.text_embeddings, auxiliary_anchors], dim=1))

    def _normalize(self, embeddings: Tensor) -> Tensor:
        """Scale rows that concatenate one L2-normalized embedding per encoder to unit length."""
        return embeddings / math.sqrt(len(self.embed_dims))
