"""Measuring the labels on a random sample.

The population consists of the images that have no correction when the audit starts. The method does not learn the
answers while the audit is open, so each is compared with a prediction that it has not influenced.
"""

import math
import secrets
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from ltta.labelling.audit_record import AuditRecord
from ltta.reviewing.intervals import Interval, estimate_count, subtract_intervals
from ltta.reviewing.snapshot import Snapshot
from ltta.utils.hashing import compute_fingerprint

_SEED_BITS = 32


@dataclass(frozen=True, kw_only=True)
class AuditReport:
    """The estimates of an audit, which describe the labels as they were when it started.

    Attributes:
        is_open: Whether those are still the labels, apart from the answers, so that the audit can be continued.
        population_size: The number of images that had no correction.
        corrected_count: The number of other images. They are not sampled, and do not count in `accuracy`.
        answer_count: The size of the sample.
        error_count: The number of answers that differ from the predicted label.
        accuracy: The fraction of the population whose predicted label is right, or None without answers.
        labelled_counts: The number of all images that had each label.
        class_counts: The estimated true number of all images with each label. It is empty without answers.
    """

    is_open: bool
    population_size: int
    corrected_count: int
    answer_count: int
    error_count: int
    accuracy: Interval | None
    labelled_counts: dict[str, int]
    class_counts: dict[str, Interval]


def create_audit(snapshot: Snapshot, seed: int | None = None) -> AuditRecord:
    """Return an audit without answers of the labels in `snapshot`. The seed is random by default."""
    return AuditRecord(
        seed=secrets.randbits(_SEED_BITS) if seed is None else seed,
        labels_fingerprint=_fingerprint_labels(snapshot, _find_population(snapshot, answered_digests=set())),
        predicted_counts=snapshot.count_labels(~snapshot.is_corrected),
        corrected_counts=snapshot.count_labels(snapshot.is_corrected),
    )


def is_audit_current(audit: AuditRecord, snapshot: Snapshot) -> bool:
    """Return whether `snapshot` has the images and labels that `audit` measures, apart from its answers."""
    population = _find_population(snapshot, {answer.digest for answer in audit.answers})
    return audit.labels_fingerprint == _fingerprint_labels(snapshot, population)


def find_next_sample(audit: AuditRecord, snapshot: Snapshot) -> int | None:
    """Return the index of the next image of an open audit, or None if the whole population is answered."""
    population = _find_population(snapshot, {answer.digest for answer in audit.answers})
    if len(audit.answers) >= len(population):
        return None
    return int(np.random.default_rng(audit.seed).permutation(population)[len(audit.answers)])


def compute_audit_report(audit: AuditRecord) -> AuditReport:
    """Estimate the accuracy and the class counts from the answers so far."""
    population_size = sum(audit.predicted_counts.values())
    errors = [answer for answer in audit.answers if answer.predicted_name != answer.true_name]
    accuracy = None
    if audit.answers:
        right_count = estimate_count(len(audit.answers) - len(errors), len(audit.answers), population_size)
        accuracy = Interval(*(value / population_size for value in right_count))
    return AuditReport(
        is_open=audit.is_open,
        population_size=population_size,
        corrected_count=sum(audit.corrected_counts.values()),
        answer_count=len(audit.answers),
        error_count=len(errors),
        accuracy=accuracy,
        labelled_counts={name: count + audit.corrected_counts[name] for name, count in audit.predicted_counts.items()},
        class_counts=_estimate_class_counts(audit, population_size) if audit.answers else {},
    )


def _estimate_class_counts(audit: AuditRecord, population_size: int) -> dict[str, Interval]:
    """Correct each predicted count by the estimated numbers of its false negatives and false positives."""
    errors = [answer for answer in audit.answers if answer.predicted_name != answer.true_name]
    false_positive_counts = Counter(error.predicted_name for error in errors)
    false_negative_counts = Counter(error.true_name for error in errors)
    sampled_counts = Counter(answer.true_name for answer in audit.answers)
    unsampled_count = population_size - len(audit.answers)
    estimate = partial(estimate_count, sample_size=len(audit.answers), population_size=population_size)

    class_counts = {}
    for name, predicted_count in audit.predicted_counts.items():
        false_positives = estimate(false_positive_counts[name]).clip(0, predicted_count)
        count = subtract_intervals(estimate(false_negative_counts[name]), false_positives).shift(predicted_count)
        count = count.clip(sampled_counts[name], sampled_counts[name] + unsampled_count)
        count = count.shift(audit.corrected_counts[name])
        class_counts[name] = Interval(round(count.estimate), math.floor(count.low), math.ceil(count.high))
    return class_counts


def _find_population(snapshot: Snapshot, answered_digests: set[str]) -> np.ndarray:
    """Return the indices of the images that had no correction before the audit's answers."""
    return np.flatnonzero(~snapshot.is_corrected | snapshot.images.create_mask(answered_digests))


def _fingerprint_labels(snapshot: Snapshot, population: np.ndarray) -> str:
    label_indices = snapshot.label_indices.copy()
    label_indices[population] = snapshot.predictions.label_indices[population, 0]
    return compute_fingerprint(
        snapshot.images.digests, snapshot.label_names, label_indices.tolist(), population.tolist()
    )
