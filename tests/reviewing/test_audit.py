"""The coverage of the audit's intervals, by simulation."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from ltta.labelling.audit_record import AuditAnswer, AuditRecord
from ltta.reviewing.audit import compute_audit_report
from ltta.reviewing.intervals import estimate_count

CLASS_NAMES = list("abcdef")
TRIAL_COUNT = 1000
# The nominal 0.95, minus two standard errors of the simulation.
MIN_COVERAGE = 0.936


def test_estimate_count_approaches_clopper_pearson():
    expected = binomtest(90, 100).proportion_ci()

    actual = estimate_count(90, 100, population_size=1_000_000)

    assert actual == pytest.approx((900_000, 1e6 * expected.low, 1e6 * expected.high), rel=1e-4)


@pytest.mark.parametrize(
    ("population_size", "sample_size", "error_rate"),
    [(5000, 100, 0.1), (5000, 20, 0.02), (5000, 200, 0.5), (120, 100, 0.2)],
)
def test_intervals_cover_true_values(population_size, sample_size, error_rate):
    generator = np.random.default_rng(0)
    frequencies = 0.4 ** np.arange(len(CLASS_NAMES))
    true_names = generator.choice(CLASS_NAMES, population_size, p=frequencies / frequencies.sum())
    # The errors go to uniformly random classes, so the predicted counts are biased.
    is_random = generator.random(population_size) < error_rate
    predicted_names = np.where(is_random, generator.choice(CLASS_NAMES, population_size), true_names)
    predicted_counts = {name: int((predicted_names == name).sum()) for name in CLASS_NAMES}
    corrected_counts = dict.fromkeys(CLASS_NAMES, 7)
    true_values = {name: 7 + (true_names == name).sum() for name in CLASS_NAMES}
    true_values["accuracy"] = (predicted_names == true_names).mean()

    covered_counts = Counter()
    for _ in range(TRIAL_COUNT):
        indices = generator.choice(population_size, sample_size, replace=False)
        audit = AuditRecord(
            seed=0,
            labels_fingerprint="",
            predicted_counts=predicted_counts,
            corrected_counts=corrected_counts,
            answers=tuple(AuditAnswer("", predicted_names[index], true_names[index]) for index in indices),
        )
        report = compute_audit_report(audit)
        for name, interval in (report.class_counts | {"accuracy": report.accuracy}).items():
            covered_counts[name] += interval.low <= true_values[name] <= interval.high

    assert min(covered_counts.values()) / TRIAL_COUNT >= MIN_COVERAGE
