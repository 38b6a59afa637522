"""The torchmetrics `Metric` objects of a stream. Their memory and the cost of `compute` do not grow with its length."""

from dataclasses import dataclass
from typing import Any, override

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy

from ltta.data.sampling import UNKNOWN_LABEL

_CALIBRATION_BIN_COUNT = 15
# A stream is never distributed, even if the host program has initialized a process group.
_METRIC_OPTIONS: dict[str, Any] = {"sync_on_compute": False}


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The metrics of a stream or of its beginning, in percent. A subset's accuracy is None if it has no images."""

    accuracy: float
    macro_f1: float
    head_accuracy: float | None
    tail_accuracy: float | None
    ece: float
    recent_accuracy: float


class MacroF1(Metric):
    """The mean F1 score of the classes that occur as a label or as a prediction.

    It equals `MulticlassF1Score(average="macro")`, whose every update allocates `num_classes` squared counters.
    """

    higher_is_better = True
    correct_counts: Tensor
    occurrence_counts: Tensor

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("correct_counts", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("occurrence_counts", torch.zeros(num_classes, dtype=torch.long), dist_reduce_fx="sum")

    @override
    def update(self, predictions: Tensor, labels: Tensor) -> None:
        """Count class indices, both of shape (N,)."""
        num_classes = len(self.correct_counts)
        self.correct_counts.add_(labels[predictions == labels].bincount(minlength=num_classes))
        self.occurrence_counts.add_(torch.cat([predictions, labels]).bincount(minlength=num_classes))

    @override
    def compute(self) -> Tensor:
        f1_scores = 2 * self.correct_counts.double() / self.occurrence_counts
        return f1_scores.nanmean()


class CalibrationError(Metric):
    """The expected calibration error of the top-1 confidence, with 15 bins of equal width.

    It equals `BinaryCalibrationError`, which keeps every confidence and bins them all again in each `compute`.
    """

    higher_is_better = False
    confidence_gaps: Tensor
    image_count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("confidence_gaps", torch.zeros(_CALIBRATION_BIN_COUNT).double(), dist_reduce_fx="sum")
        self.add_state("image_count", torch.tensor(0), dist_reduce_fx="sum")

    @override
    def update(self, confidences: Tensor, is_correct: Tensor) -> None:
        """Add probabilities and booleans, both of shape (N,)."""
        bin_indices = (confidences * _CALIBRATION_BIN_COUNT).long().clamp(max=_CALIBRATION_BIN_COUNT - 1)
        self.confidence_gaps.index_add_(0, bin_indices, confidences.double() - is_correct.double())
        self.image_count.add_(len(confidences))

    @override
    def compute(self) -> Tensor:
        return self.confidence_gaps.abs().sum() / self.image_count


class RecentAccuracy(Metric):
    """The accuracy on the last `window_size` images. The window of torchmetrics' `Running` counts updates instead."""

    higher_is_better = True
    is_correct: Tensor

    def __init__(self, window_size: int, **options: Any) -> None:
        super().__init__(**options)
        self.window_size = window_size
        self.add_state("is_correct", torch.zeros(0, dtype=torch.bool), dist_reduce_fx="cat")

    @override
    def update(self, is_correct: Tensor) -> None:
        """Append booleans of shape (N,)."""
        self.is_correct = torch.cat([self.is_correct, is_correct])[-self.window_size :]

    @override
    def compute(self) -> Tensor:
        return self.is_correct.double().mean()


class StreamMetrics:
    """All metrics of a stream, updated with one chunk of images at a time.

    Args:
        is_head: Whether each class is a head class, shape (num_classes,).
        window_size: The number of images in `recent_accuracy`.

    Attributes:
        image_count: The number of images in all updates so far.
    """

    def __init__(self, is_head: Tensor, window_size: int) -> None:
        self.image_count = 0
        self._is_head = is_head
        self._accuracy = _create_accuracy(len(is_head))
        self._head_accuracy = _create_accuracy(len(is_head))
        self._tail_accuracy = _create_accuracy(len(is_head))
        self._macro_f1 = MacroF1(len(is_head), **_METRIC_OPTIONS)
        self._calibration_error = CalibrationError(**_METRIC_OPTIONS)
        self._recent_accuracy = RecentAccuracy(window_size, **_METRIC_OPTIONS)

    def update(self, predictions: Tensor, confidences: Tensor, labels: Tensor) -> None:
        """Add the next images. All arguments have shape (N,). Images with `UNKNOWN_LABEL` are only counted."""
        self.image_count += len(labels)
        is_known = labels != UNKNOWN_LABEL
        if is_known.any():
            self._update_metrics(predictions[is_known], confidences[is_known], labels[is_known])

    def compute(self) -> Metrics:
        """Return the metrics of all images so far."""
        return Metrics(
            accuracy=_compute_percentage(self._accuracy),
            macro_f1=_compute_percentage(self._macro_f1),
            head_accuracy=_compute_percentage(self._head_accuracy) if self._head_accuracy.update_called else None,
            tail_accuracy=_compute_percentage(self._tail_accuracy) if self._tail_accuracy.update_called else None,
            ece=_compute_percentage(self._calibration_error),
            recent_accuracy=_compute_percentage(self._recent_accuracy),
        )

    def _update_metrics(self, predictions: Tensor, confidences: Tensor, labels: Tensor) -> None:
        is_correct = predictions == labels
        is_head = self._is_head[labels]
        self._accuracy.update(predictions, labels)
        self._macro_f1.update(predictions, labels)
        self._calibration_error.update(confidences, is_correct)
        self._recent_accuracy.update(is_correct)
        for metric, mask in ((self._head_accuracy, is_head), (self._tail_accuracy, ~is_head)):
            if mask.any():
                metric.update(predictions[mask], labels[mask])


def _create_accuracy(num_classes: int) -> MulticlassAccuracy:
    return MulticlassAccuracy(num_classes, average="micro", validate_args=False, **_METRIC_OPTIONS)


def _compute_percentage(metric: Metric) -> float:
    return 100 * metric.compute().item()
