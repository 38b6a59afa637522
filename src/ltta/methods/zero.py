"""ZERO: majority voting over the confident views of an image."""

from typing import override

import torch
from torch import Tensor

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import select_confident_views
from ltta.settings.option_types import Fraction

_LOG_EPSILON = 1e-6


class ZERO(Method):
    """Lets each confident view vote for its top class.

    The logits are the logarithms of the vote counts, so a class's probability is its fraction of the votes.

    Farina et al., "Frustratingly Easy Test-Time Adaptation of Vision-Language Models", NeurIPS 2024.

    Args:
        task: The classification problem.
        voting_share: Fraction of the views that vote, in order of increasing entropy.
    """

    learns = False

    def __init__(self, task: Task, voting_share: Fraction) -> None:
        super().__init__(task)
        self.voting_share = voting_share

    @override
    def predict(self, batch: Batch) -> Tensor:
        logits = self.zero_shot(batch.views[0])
        views_by_confidence = select_confident_views(logits, fraction=1)
        view_labels = logits.argmax(1)[views_by_confidence]
        voter_count = max(1, int(self.voting_share * len(view_labels)))
        votes = view_labels[:voter_count].bincount(minlength=self.classes).float()
        is_tied = votes == votes.max()
        if is_tied.sum() > 1:
            tie_winner = _break_tie(is_tied, remaining_labels=view_labels[voter_count:], logits=logits)
            votes[tie_winner] += 1
        return (votes + _LOG_EPSILON).log()[None]


def _break_tie(is_tied: Tensor, remaining_labels: Tensor, logits: Tensor) -> Tensor:
    """Return the first tied class in `remaining_labels`, or else the tied class with the highest mean logit.

    Args:
        is_tied: Mask of the classes with the most votes, shape (C,).
        remaining_labels: Top classes of the views that did not vote, most confident first.
        logits: Logits of all views, shape (V, C).
    """
    tie_breakers = remaining_labels[is_tied[remaining_labels]]
    if len(tie_breakers) > 0:
        return tie_breakers[0]
    return logits.mean(0).where(is_tied, -torch.inf).argmax()
