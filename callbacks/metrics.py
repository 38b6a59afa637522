"""Predictions and their metrics. `Scores` is the only callback that receives labels."""

from dataclasses import asdict
from typing import override

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT
from numpy.typing import ArrayLike
from torch import Tensor

from ltta.callbacks.hooks import get_logits, get_module, is_measurement_due
from ltta.callbacks.stream_metrics import Metrics, StreamMetrics
from ltta.callbacks.unknown_detection import DetectionMetrics, compute_detection_metrics
from ltta.data.sampling import UNKNOWN_LABEL, compute_head_class_mask
from ltta.errors import UserError
from ltta.methods.base import Batch
from ltta.utils.formats import Payload

CURVE_PREFIX = "stream/"
"""Starts the name of each logged curve, so that a value from mid-stream is never taken for a final score."""


class Scores(Callback):
    """Records the prediction and confidence for each image of a stream, and logs their metrics.

    The metrics are updated only when they are read, because a torchmetrics update costs as much as a method's step.

    Args:
        labels: The true labels in stream order, shape (num_images,).
        num_classes: The number of classes.
        baseline: The complete scores of zero-shot CLIP on the same stream, whose curves are logged too.
        window_size: The number of images in `recent_accuracy`.
        log_final_metrics: Whether to log the metrics of the complete stream, which `Trainer.test` then returns.
        allow_unknown: Whether labels other than the first may be -1, for images of no listed class. Those images
            count only in `compute_detection_metrics`.

    Attributes:
        is_known: Whether each image belongs to a listed class, shape (num_images,).
        predictions: The predicted classes, shape (num_images,).
        confidences: The probabilities of the predicted classes, shape (num_images,).
        detection_scores: The probabilities of belonging to any listed class, or the confidences of a method that
            cannot reject images, shape (num_images,).
        seen_count: The number of images recorded so far. Later predictions and confidences are 0.

    Raises:
        UserError: If `labels` are not class indices, or `window_size` is not positive.
    """

    def __init__(
        self,
        labels: Tensor | ArrayLike,
        num_classes: int,
        *,
        baseline: Scores | None = None,
        window_size: int = 200,
        log_final_metrics: bool = True,
        allow_unknown: bool = False,
    ) -> None:
        if window_size < 1:
            raise UserError(f"window_size={window_size} must be at least 1.")
        self.labels = _convert_labels(labels, num_classes, allow_unknown)
        self.is_known = self.labels != UNKNOWN_LABEL
        self.num_classes = num_classes
        self.predictions = torch.zeros_like(self.labels)
        self.confidences = torch.zeros(len(self.labels))
        self.detection_scores = torch.zeros(len(self.labels))
        self.seen_count = 0
        self._baseline = baseline
        self._window_size = window_size
        self._log_final_metrics = log_final_metrics
        self._metrics = self._create_metrics()

    @override
    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: STEP_OUTPUT,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        logits = get_logits(outputs)
        method = get_module(pl_module).method
        self.update(logits, method.compute_probabilities(logits) if method.can_reject else None)
        if self.is_logging_due(trainer, batch_size=len(logits)):
            curve_values = {CURVE_PREFIX + name: value for name, value in self.compute_curve_values().items()}
            pl_module.log_dict(curve_values, on_step=True, on_epoch=False)

    @override
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._log_final_metrics and self.seen_count == len(self.labels):
            detection_values = _select_defined_values(self.compute_detection_metrics())
            pl_module.log_dict(self.compute_curve_values() | detection_values)

    def is_logging_due(self, trainer: Trainer, batch_size: int) -> bool:
        """Return whether to log curves after the last batch: at 25 even intervals, and every `log_every_n_steps`."""
        if not trainer.loggers:
            return False
        if is_measurement_due(self.seen_count, batch_size, len(self.labels)):
            return True
        # Unlike Lightning's batch index, the position does not restart after a resume.
        interval = trainer.log_every_n_steps * batch_size  # type: ignore[attr-defined]
        return interval > 0 and self.seen_count % interval == 0

    def update(self, logits: Tensor, open_set_probabilities: Tensor | None = None) -> None:
        """Record the predictions for the next images.

        Args:
            logits: Shape (batch_size, num_classes).
            open_set_probabilities: The result of `Method.compute_probabilities`, if the method can reject images.

        Raises:
            FloatingPointError: If the largest logit is NaN or infinite.
            UserError: If there are more images than labels.
        """
        if not logits.amax().isfinite():
            raise FloatingPointError(f"the method's logits are not finite at image {self.seen_count + 1}")
        batch_slice = slice(self.seen_count, self.seen_count + len(logits))
        if batch_slice.stop > len(self.labels):
            raise UserError(
                f"Scores has {len(self.labels)} labels, but received image {batch_slice.stop}. "
                "Create a new Scores for each test run, with one label per image."
            )
        if open_set_probabilities is None:
            self.confidences[batch_slice] = self.detection_scores[batch_slice] = logits.softmax(1).amax(1)
        else:
            self.confidences[batch_slice] = open_set_probabilities.amax(1)
            self.detection_scores[batch_slice] = open_set_probabilities.sum(1)
        self.predictions[batch_slice] = logits.argmax(1)
        self.seen_count = batch_slice.stop

    def compute(self, image_count: int | None = None) -> Metrics:
        """Compute the metrics of the first `image_count` images, or of all that have been recorded.

        With increasing counts, each call processes only the images since the previous one.
        """
        if image_count is None:
            image_count = self.seen_count
        if image_count < self._metrics.image_count:
            self._metrics = self._create_metrics()
        if image_count > self._metrics.image_count:
            chunk = slice(self._metrics.image_count, image_count)
            self._metrics.update(self.predictions[chunk], self.confidences[chunk], self.labels[chunk])
        return self._metrics.compute()

    def compute_curve_values(self, image_count: int | None = None) -> dict[str, float]:
        """Return the values of `compute` that are not None, and the baseline's accuracies and macro-F1, by name."""
        values = _select_defined_values(self.compute(image_count))
        if self._baseline is not None:
            baseline_metrics = self._baseline.compute(self._metrics.image_count)
            values["zero_shot_accuracy"] = baseline_metrics.accuracy
            values["zero_shot_macro_f1"] = baseline_metrics.macro_f1
            values["zero_shot_recent_accuracy"] = baseline_metrics.recent_accuracy
        return values

    def compute_detection_metrics(self) -> DetectionMetrics:
        """Compute the AUROC and FPR95 of the detection scores, for separating known from unknown images."""
        return compute_detection_metrics(self.detection_scores[: self.seen_count], self.is_known[: self.seen_count])

    def compute_subset_accuracy(self, class_mask: Tensor) -> float | None:
        """Return the accuracy in percent on the classes in `class_mask`, or None if they have no images.

        Args:
            class_mask: Boolean, shape (num_classes,).
        """
        is_correct = (self.predictions == self.labels)[class_mask[self.labels] & self.is_known]
        if len(is_correct) == 0:
            return None
        return 100 * is_correct.double().mean().item()

    def count_labels(self) -> Tensor:
        """Return the number of images per class, shape (num_classes,)."""
        return self.labels[self.is_known].bincount(minlength=self.num_classes)

    def count_correct_predictions(self) -> Tensor:
        """Return the number of correctly classified images per class, shape (num_classes,)."""
        return self.labels[self.predictions == self.labels].bincount(minlength=self.num_classes)

    @override
    def state_dict(self) -> Payload:
        return {
            "predictions": self.predictions,
            "confidences": self.confidences,
            "detection_scores": self.detection_scores,
            "seen": self.seen_count,
        }

    @override
    def load_state_dict(self, state_dict: Payload) -> None:
        self.predictions = state_dict["predictions"]
        self.confidences = state_dict["confidences"]
        # In a checkpoint without them, the detection scores were the confidences.
        self.detection_scores = state_dict.get("detection_scores", self.confidences.clone())
        self.seen_count = state_dict["seen"]
        self._metrics = self._create_metrics()

    def _create_metrics(self) -> StreamMetrics:
        is_head = torch.from_numpy(compute_head_class_mask(self.count_labels().numpy()))
        return StreamMetrics(is_head, self._window_size)


def get_scores(trainer: Trainer) -> Scores:
    """Return the trainer's `Scores` callback, for a callback that computes a metric of its own.

    Raises:
        UserError: If the trainer has none.
    """
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Scores):
            return callback
    raise UserError("The Trainer has no Scores callback. Add Scores(labels, num_classes) to its callbacks.")


def _select_defined_values(metrics: Metrics | DetectionMetrics) -> dict[str, float]:
    return {name: value for name, value in asdict(metrics).items() if value is not None}


def _convert_labels(labels: Tensor | ArrayLike, num_classes: int, allow_unknown: bool) -> Tensor:
    tensor = torch.as_tensor(labels, device="cpu")
    if tensor.ndim != 1 or tensor.is_floating_point():
        raise UserError(f"labels must be integers of shape (num_images,), not {tensor.dtype} {tuple(tensor.shape)}.")
    is_invalid = (tensor < 0) | (tensor.long() >= num_classes)
    if allow_unknown:
        # A known first image gives every prefix of the stream an accuracy.
        is_invalid[1:] &= tensor[1:].long() != UNKNOWN_LABEL
    invalid_labels = tensor[is_invalid]
    if len(invalid_labels):
        raise UserError(f"labels must be from 0 to {num_classes - 1}, but contain {invalid_labels[0].item()}.")
    return tensor.long()
