"""95% confidence intervals for counts in a finite population that is sampled without replacement."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

from scipy.stats import hypergeom

_TAIL_PROBABILITY = 0.025


class Interval(NamedTuple):
    """An estimate, and the bounds of its 95% confidence interval."""

    estimate: float
    low: float
    high: float

    def shift(self, offset: float) -> Interval:
        """Return the interval of the value plus `offset`."""
        return Interval(*(value + offset for value in self))

    def clip(self, minimum: float, maximum: float) -> Interval:
        """Return the interval of a value that is known to be from `minimum` to `maximum`."""
        return Interval(*(min(max(value, minimum), maximum) for value in self))


@lru_cache(maxsize=4096)
def estimate_count(positive_count: int, sample_size: int, population_size: int) -> Interval:
    """Estimate the number of positives in a population, by inverting the two one-sided hypergeometric tests.

    Args:
        positive_count: The number of positives in the sample.
        sample_size: At least 1.
        population_size: At least `sample_size`.
    """
    possible_counts = range(positive_count, population_size - (sample_size - positive_count) + 1)

    def is_above_low(count: int) -> bool:
        return hypergeom.sf(positive_count - 1, population_size, count, sample_size) > _TAIL_PROBABILITY

    def is_above_high(count: int) -> bool:
        return hypergeom.cdf(positive_count, population_size, count, sample_size) <= _TAIL_PROBABILITY

    low = possible_counts[bisect_left(possible_counts, True, key=is_above_low)]
    high = possible_counts[bisect_left(possible_counts, True, key=is_above_high) - 1]
    estimate = population_size * positive_count / sample_size
    return Interval(estimate=min(max(estimate, low), high), low=low, high=high)


def subtract_intervals(first: Interval, second: Interval) -> Interval:
    """Return the interval of the difference of two estimates, by Newcombe's square-and-add method."""
    difference = first.estimate - second.estimate
    return Interval(
        estimate=difference,
        low=difference - math.hypot(first.estimate - first.low, second.high - second.estimate),
        high=difference + math.hypot(first.high - first.estimate, second.estimate - second.low),
    )
