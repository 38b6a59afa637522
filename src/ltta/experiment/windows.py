"""Accuracy over a sliding window along a stream. Unlike the curves, it does not depend on a method's batch size."""

import numpy as np

from ltta.callbacks.metrics import Scores
from ltta.experiment.results import CurvePoint

_MAX_WINDOW_COUNT = 100
_MAX_WINDOW_SIZE = 500
_WINDOW_SIZE_DIVISOR = 10
_ACCURACY_DECIMALS = 2


def choose_window_size(scores: Scores) -> int:
    """Return a tenth of the number of images of listed classes, but at least 1 and at most 500."""
    return min(max(int(scores.is_known.sum()) // _WINDOW_SIZE_DIVISOR, 1), _MAX_WINDOW_SIZE)


def compute_windows(scores: Scores, zero_shot_scores: Scores, window_size: int) -> list[CurvePoint]:
    """Return the accuracies, in percent, of up to 100 evenly spaced windows of `window_size` known images.

    The key "images" is the position in the stream at which a window ends, counting unknown images too.
    """
    known_positions = np.flatnonzero(scores.is_known.numpy())
    window_ends = np.unique(np.linspace(window_size, len(known_positions), _MAX_WINDOW_COUNT).round().astype(int))

    def compute_accuracies(scores: Scores) -> list[float]:
        is_correct = (scores.predictions == scores.labels).numpy()[known_positions]
        cumulative_counts = np.cumulative_sum(is_correct, include_initial=True)
        correct_counts = cumulative_counts[window_ends] - cumulative_counts[window_ends - window_size]
        return (100 * correct_counts / window_size).round(_ACCURACY_DECIMALS).tolist()

    image_counts = (known_positions[window_ends - 1] + 1).tolist()
    rows = zip(image_counts, compute_accuracies(scores), compute_accuracies(zero_shot_scores), strict=True)
    return [
        {"images": image_count, "accuracy": accuracy, "zero_shot_accuracy": zero_shot_accuracy}
        for image_count, accuracy, zero_shot_accuracy in rows
    ]
