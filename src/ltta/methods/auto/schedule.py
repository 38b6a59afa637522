"""The rounds of a fit, and the factors that correct the gate on sets that are larger than its training episodes."""

from typing import NamedTuple

import numpy as np

from ltta.methods.auto.evidence import Reference

ROUND_COUNT = 4
_REFINEMENT_ROUND_COUNT = 3


class RoundSettings(NamedTuple):
    """The settings of one round.

    Attributes:
        round_index: The index that the gate sees, below `ROUND_COUNT`.
        soft_label_weight: A factor on the centroid terms and on the neighbors' soft labels.
        frequency_weight: A factor on the zero-shot frequency term.
    """

    round_index: int
    soft_label_weight: float
    frequency_weight: float


def schedule_rounds(reference: Reference, *, refine: bool) -> list[RoundSettings]:
    """Return the rounds of a fit. `refine` repeats the last, so that a large group of images can change its class."""
    frequency_weight = _compute_frequency_weight(reference)
    rounds = [RoundSettings(round_index, 1, frequency_weight) for round_index in range(ROUND_COUNT)]
    if not refine:
        return rounds
    size_factor = _compute_ramp(reference.num_images, 550, 850)
    refinement = rounds[-1]._replace(soft_label_weight=1 + size_factor / 2)
    return rounds + [refinement] * round(_REFINEMENT_ROUND_COUNT * (1 + size_factor))


def _compute_frequency_weight(reference: Reference) -> float:
    """If zero-shot is confident on many images, its unequal class counts are a real long tail, and not its bias."""
    statistics = reference.statistics
    size_factor = _compute_ramp(reference.num_images, 280, 380)
    confidence_factor = _compute_ramp(float(statistics.zero_shot_confidence), 0.7, 0.8)
    imbalance_factor = 1 - _compute_ramp(float(statistics.class_coverage), 0.6, 0.8)
    return 1 - 0.8 * size_factor * confidence_factor * imbalance_factor


def _compute_ramp(value: float, low: float, high: float) -> float:
    """Return 0 up to `low`, 1 from `high` on, and the linear interpolation between them."""
    return float(np.interp(value, (low, high), (0, 1)))
