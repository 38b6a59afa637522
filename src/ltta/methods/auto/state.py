"""The stored form of the state of `auto` that changes shape and so cannot be held in buffers.

The dictionary keys in this module are part of the checkpoint and label state formats. Changing one needs a migration.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ltta.methods.auto.memory import MemoryBank


@dataclass(frozen=True, kw_only=True)
class AutoState:
    """The extra state of `Auto`, from which a stream can resume. The fit is computed again from `memory`.

    Attributes:
        memory: The N images of the latest fit. None before the first fit.
        pending: The images that have arrived since the latest fit, if any.
        soft_class_counts: Estimated number of stream images per class, shape (C,).
    """

    memory: MemoryBank | None
    pending: MemoryBank | None
    soft_class_counts: Tensor

    def to_dict(self) -> dict[str, Any]:
        """Serialize to containers and tensors that `torch.load(weights_only=True)` accepts."""
        return {
            "memory": _serialize_memory_bank(self.memory),
            "pending": _serialize_memory_bank(self.pending),
            "soft_class_counts": self.soft_class_counts,
        }

    @classmethod
    def from_dict(cls, payload: dict[str, Any], device: torch.device) -> Self:
        """Deserialize the result of `to_dict`, and move its tensors to `device`."""
        return cls(
            memory=_deserialize_memory_bank(payload["memory"], device),
            pending=_deserialize_memory_bank(payload["pending"], device),
            soft_class_counts=payload["soft_class_counts"].to(device),
        )


def _serialize_memory_bank(memory: MemoryBank | None) -> dict[str, Tensor] | None:
    if memory is None:
        return None
    return {
        "embeddings": memory.embeddings,
        "true_labels": memory.true_labels,
        "pseudo_labels": memory.pseudo_labels,
        "weights": memory.weights,
    }


def _deserialize_memory_bank(payload: dict[str, Tensor] | None, device: torch.device) -> MemoryBank | None:
    if payload is None:
        return None
    return MemoryBank(
        embeddings=payload["embeddings"].to(device),
        true_labels=payload["true_labels"].to(device),
        pseudo_labels=payload["pseudo_labels"].to(device),
        weights=payload["weights"].to(device),
    )


# Version 1 stored a memory bank as a list. These are the version-2 keys of its elements, in order.
_V1_MEMORY_BANK_KEYS = ("embeddings", "true_labels", "pseudo_labels", "weights")


def migrate_extra_state_v1(extra_state: dict[str, Any]) -> dict[str, Any]:
    """Convert the `_extra_state` entry of a version-1 state dict to version 2."""
    # "parts" holds the fitted memory bank if there is a fit, followed by the pending images if there are any.
    banks = [dict(zip(_V1_MEMORY_BANK_KEYS, values, strict=True)) for values in extra_state["parts"]]
    has_fit = extra_state["fit"] is not None
    has_pending_images = extra_state["fresh"] > 0
    return {
        "memory": banks[0] if has_fit else None,
        "pending": banks[-1] if has_pending_images else None,
        "soft_class_counts": extra_state["totals"],
    }
