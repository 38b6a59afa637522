"""A method's own diagnostics and the error of its estimated prior, along a stream."""

from typing import override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import Tensor

from ltta.callbacks.hooks import get_module, is_measurement_due
from ltta.callbacks.metrics import CURVE_PREFIX, Scores
from ltta.methods.base import Batch, Method
from ltta.utils.formats import Payload


class Diagnostics(Callback):
    """Logs `Method.diagnostics` and the prior error with the curves of `scores`, and keeps up to 25 measurements.

    The prior error is the total variation distance between the estimated and true class frequencies so far.

    Args:
        scores: The stream's scores. It must precede this callback in the list of callbacks.

    Attributes:
        measurements: Each has the keys "images" and "prior_error", and those of `Method.diagnostics`.
    """

    def __init__(self, scores: Scores) -> None:
        self.measurements: list[dict[str, float]] = []
        self._scores = scores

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
        batch_size = len(batch.views)
        is_stored = is_measurement_due(self._scores.seen_count, batch_size, len(self._scores.labels))
        if not is_stored and not self._scores.is_logging_due(trainer, batch_size):
            return
        values = self._measure(get_module(pl_module).method)
        pl_module.log_dict({CURVE_PREFIX + name: value for name, value in values.items()}, on_step=True, on_epoch=False)
        if is_stored:
            self.measurements.append({"images": self._scores.seen_count, **values})

    def estimate_class_frequencies(self, method: Method) -> Tensor:
        """Return the method's own estimate, or else the frequencies of its predictions, shape (num_classes,)."""
        estimate = method.class_frequencies()
        if estimate is not None:
            return estimate.detach().cpu()
        return self._compute_frequencies(self._scores.predictions[: self._scores.seen_count])

    @override
    def state_dict(self) -> Payload:
        return {"samples": self.measurements}

    @override
    def load_state_dict(self, state_dict: Payload) -> None:
        self.measurements = state_dict["samples"]

    def _measure(self, method: Method) -> dict[str, float]:
        seen = slice(self._scores.seen_count)
        true_frequencies = self._compute_frequencies(self._scores.labels[seen][self._scores.is_known[seen]])
        prior_error = (self.estimate_class_frequencies(method) - true_frequencies).abs().sum().item() / 2
        # A method may return tensors or NumPy scalars, which neither a checkpoint nor summary.json can hold.
        return {"prior_error": prior_error} | {name: float(value) for name, value in method.diagnostics().items()}

    def _compute_frequencies(self, class_indices: Tensor) -> Tensor:
        return class_indices.bincount(minlength=self._scores.num_classes) / len(class_indices)
