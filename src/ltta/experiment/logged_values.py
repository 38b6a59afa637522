"""The values that `self.log` reduces over a stream. Unlike Lightning's own, they are part of the checkpoint."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor
from torchmetrics import Metric

from ltta.errors import UserError
from ltta.utils.formats import Payload

_REDUCTIONS = ("mean", "sum", "min", "max")


@dataclass(kw_only=True)
class _Statistics:
    """Enough about the values that were logged under one name to compute each of `_REDUCTIONS`."""

    reduction: str
    weighted_sum: float = 0.0
    weight: float = 0.0
    total: float = 0.0
    minimum: float = float("inf")
    maximum: float = float("-inf")

    def add(self, value: float, weight: int) -> None:
        self.weighted_sum += value * weight
        self.weight += weight
        self.total += value
        self.minimum = min(self.minimum, value)
        self.maximum = max(self.maximum, value)

    def reduce(self) -> float:
        if self.reduction == "mean":
            return self.weighted_sum / self.weight
        return {"sum": self.total, "min": self.minimum, "max": self.maximum}[self.reduction]


class EpochValues:
    """Accumulates logged values by name, until the end of the stream."""

    def __init__(self) -> None:
        self._statistics: dict[str, _Statistics] = {}
        self._metrics: dict[str, Metric] = {}

    def add(self, name: str, value: Metric | Tensor | float, *, reduce_fx: str | Callable, weight: int) -> None:
        """Add a value, or register a `Metric` that does its own reduction.

        Args:
            name: The name under which the reduced value is logged.
            value: A number, a tensor with one element, or a `Metric`.
            reduce_fx: "mean", "sum", "min" or "max", or the torch function of that name.
            weight: The weight of `value` in a mean.

        Raises:
            UserError: If `value` is not a scalar, or `reduce_fx` is not supported.
        """
        if isinstance(value, Metric):
            self._metrics[name] = value
            return
        if name not in self._statistics:
            self._statistics[name] = _Statistics(reduction=_get_reduction_name(name, reduce_fx))
        self._statistics[name].add(convert_to_scalar(name, value), weight)

    def compute(self) -> dict[str, float]:
        """Return the reduced values by name."""
        reduced_values = {name: statistics.reduce() for name, statistics in self._statistics.items()}
        return reduced_values | {name: convert_to_scalar(name, metric) for name, metric in self._metrics.items()}

    def reset(self) -> None:
        """Discard all values and, as Lightning does after an epoch, reset the registered metrics."""
        for metric in self._metrics.values():
            metric.reset()
        self._metrics.clear()
        self._statistics.clear()

    def state_dict(self) -> Payload:
        """Return the accumulated values. The state of a `Metric` belongs to the callback that owns it."""
        return {name: asdict(statistics) for name, statistics in self._statistics.items()}

    def load_state_dict(self, state_dict: Payload) -> None:
        """Restore a state that `state_dict` returned."""
        self._statistics = {name: _Statistics(**fields) for name, fields in state_dict.items()}


def convert_to_scalar(name: str, value: Any) -> float:
    """Return the value of a number, a tensor with one element, or a `Metric`.

    Raises:
        UserError: If `value`, which is logged as `name`, is none of these.
    """
    if isinstance(value, Metric):
        value = value.compute()
    try:
        return float(value.detach() if isinstance(value, Tensor) else value)
    except (TypeError, ValueError, RuntimeError) as error:
        description = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else f"type {type(value).__name__}"
        raise UserError(f"self.log({name!r}, ...) needs a scalar, but received a value of {description}.") from error


def _get_reduction_name(name: str, reduce_fx: str | Callable) -> str:
    reduction = reduce_fx.lower() if isinstance(reduce_fx, str) else getattr(reduce_fx, "__name__", "")
    if reduction == "avg":
        return "mean"
    if reduction not in _REDUCTIONS:
        raise UserError(f"self.log({name!r}, reduce_fx={reduce_fx!r}) needs one of: {', '.join(_REDUCTIONS)}.")
    return reduction
