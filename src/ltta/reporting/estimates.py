"""Means over seeds, with their standard deviations and paired confidence intervals.

Means use `statistics.fmean`, whose sum is correctly rounded. Mean accuracies often fall exactly between two printed
values, where the last bit of a pandas mean could change the printed digit.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Self

lazy from scipy.special import stdtrit

_CONFIDENCE_QUANTILE = 0.975  # of a two-sided 95% interval


@dataclass(frozen=True)
class Estimate:
    """The mean of a quantity over seeds.

    Attributes:
        mean: The mean.
        values_by_seed: The value for each seed. It is empty for a published score, and for an average of estimates
            with different seeds.
    """

    mean: float
    values_by_seed: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def from_seeds(cls, values_by_seed: Mapping[int, float]) -> Self | None:
        """Return the estimate of the values, or None if there are none."""
        return cls(fmean(values_by_seed.values()), values_by_seed) if values_by_seed else None

    @cached_property
    def std(self) -> float | None:
        """The sample standard deviation, or None for fewer than two seeds."""
        return stdev(self.values_by_seed.values()) if len(self.values_by_seed) > 1 else None

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean, or None for fewer than two seeds."""
        return compute_paired_confidence_interval(list(self.values_by_seed.values()))


def average_estimates(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """Return the unweighted mean of `estimates`, seed by seed, or None if any is None.

    The standard deviation of the result is thus that of the mean over seeds, and excludes the variation between the
    averaged datasets or settings.
    """
    available = [estimate for estimate in estimates if estimate is not None]
    if not available or len(available) < len(estimates):
        return None
    mean = fmean(estimate.mean for estimate in available)
    seeds = available[0].values_by_seed.keys()
    if any(estimate.values_by_seed.keys() != seeds for estimate in available):
        return Estimate(mean)
    return Estimate(mean, {seed: fmean(estimate.values_by_seed[seed] for estimate in available) for seed in seeds})


def subtract_estimates(minuend: Estimate | None, subtrahend: Estimate | None) -> Estimate | None:
    """Return the paired difference on the seeds that both estimates have, or None if there is no such seed."""
    if minuend is None or subtrahend is None:
        return None
    references = subtrahend.values_by_seed
    return Estimate.from_seeds(
        {seed: value - references[seed] for seed, value in minuend.values_by_seed.items() if seed in references}
    )


def compute_paired_confidence_interval(gains: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's 95% interval for the mean of the per-seed `gains`, or None for fewer than two seeds."""
    seed_count = len(gains)
    if seed_count < 2:
        return None
    half_width = stdtrit(seed_count - 1, _CONFIDENCE_QUANTILE) * stdev(gains) / math.sqrt(seed_count)
    mean_gain = fmean(gains)
    return mean_gain - half_width, mean_gain + half_width
