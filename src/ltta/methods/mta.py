"""MTA: mean-shift test-time augmentation."""

from collections.abc import Callable
from functools import partial
from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.logit_adjustment import BalanceKind, RunningClassPrior, adjust_logits
from ltta.settings.option_types import NonNegative, Positive

_ALTERNATION_COUNT = 5
_MAX_ITERATIONS = 5
_TOLERANCE = 1e-6
_NEIGHBOR_FRACTION = 0.3
_MIN_SQUARED_DISTANCE = 1e-4
_NORM_EPSILON = 1e-30


class MTA(Method):
    """Classifies the mode of an image's view embeddings, found by a mean shift that downweights outliers.

    Zanella and Ben Ayed, "On the Test-Time Zero-Shot Generalization of Vision-Language Models: Do We Really Need Prompt
    Learning?", CVPR 2024.

    Args:
        task: The classification problem.
        lambda_q: Weight of the agreement between the views' predictions.
        lambda_y: Temperature of the inlier scores.
        balance: The `kind` of `adjust_logits`, applied to the logits of the views and of the mode.
    """

    def __init__(self, task: Task, lambda_q: NonNegative, lambda_y: Positive, balance: BalanceKind) -> None:
        super().__init__(task)
        self.lambda_q = lambda_q
        self.lambda_y = lambda_y
        self.balance = balance
        if balance == "none":
            self.ablatable_stages = frozenset()
        self.prior = RunningClassPrior(self.classes)

    @override
    def predict(self, batch: Batch) -> Tensor:
        views = batch.views[0]
        mode = self._find_mode(views) if len(views) > 1 else views[0]
        return self._compute_logits(mode)[None]

    @override
    def conclude(self, batch: Batch, logits: Tensor) -> None:
        self.prior.update(logits)

    def _compute_logits(self, embeddings: Tensor) -> Tensor:
        return adjust_logits(self.zero_shot(embeddings), self.prior.get_frequencies(), kind=self.balance)

    def _find_mode(self, views: Tensor) -> Tensor:
        """Alternately optimize the inlier scores and the mode of `views`, shape (V, D), and return the mode."""
        inverse_bandwidths = _estimate_inverse_bandwidths(views)
        probabilities = self._compute_logits(views).softmax(1)
        agreement = self.lambda_q / self.lambda_y * (probabilities @ probabilities.T)

        def compute_densities(mode: Tensor) -> Tensor:
            return torch.exp(inverse_bandwidths * (views @ mode - 1))

        def update_inlier_scores(inlier_scores: Tensor, density_terms: Tensor) -> Tensor:
            return torch.addmv(density_terms, agreement, inlier_scores).softmax(0)

        def update_mode(mode: Tensor, inlier_scores: Tensor) -> Tensor:
            view_weights = inlier_scores * compute_densities(mode)
            return F.normalize(view_weights @ views, dim=0, eps=_NORM_EPSILON)

        inlier_scores = torch.full_like(inverse_bandwidths, 1 / len(views))
        mode = views[0]
        for _ in range(_ALTERNATION_COUNT):
            density_terms = compute_densities(mode) / self.lambda_y
            inlier_scores = _find_fixed_point(partial(update_inlier_scores, density_terms=density_terms), inlier_scores)
            mode = _find_fixed_point(partial(update_mode, inlier_scores=inlier_scores), mode)
        return mode


def _estimate_inverse_bandwidths(views: Tensor) -> Tensor:
    """Return 1/b² for each view, where b² is half the mean squared distance to its nearest neighbors."""
    neighbor_count = max(1, int(_NEIGHBOR_FRACTION * (len(views) - 1)))
    squared_distances = 2 - 2 * views @ views.T
    # The nearest view is the view itself.
    neighbor_distances = squared_distances.topk(neighbor_count + 1, largest=False).values[:, 1:]
    # Without the clamp, identical views would have a bandwidth of zero.
    return 2 / neighbor_distances.mean(1).clamp_min(_MIN_SQUARED_DISTANCE)


def _find_fixed_point(update: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
    """Apply `update` until `value` changes by less than `_TOLERANCE`, at most `_MAX_ITERATIONS` times."""
    for _ in range(_MAX_ITERATIONS):
        previous_value = value
        value = update(previous_value)
        if torch.dist(previous_value, value) < _TOLERANCE:
            break
    return value
