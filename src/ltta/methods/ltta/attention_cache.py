"""Reuse of the attention logits of Eq. 6, which saves one of the three large matrix products of a step."""

import torch
from torch import Tensor

from ltta.methods.ltta.prototypes import DETERMINISTIC, EXCLUSIONARY, NUM_BANKS
from ltta.utils.compat import get_tensor_version


class AttentionLogitCache:
    """The products v·q of the prototypes v with the hyper-class vectors q, shape (2, C, K).

    An image's prediction computes them, and the next image's training step needs them for the same q. In between,
    Eq. 4 changes one prototype, and Eq. 5 is a linear update of rank V, which applies to the products as well.

    The cache is not part of the method's state. Any other change to v or q, such as by `load_state_dict`, `to` or a
    callback, makes `is_current` false.
    """

    def __init__(self) -> None:
        self._logits = torch.empty(0)
        self._sources: list[tuple[Tensor, int | None]] = []

    def is_current(self, *sources: Tensor) -> bool:
        """Return whether `sources` are the tensors that were last passed to `mark_current`, and are unmodified."""
        return bool(self._sources) and all(
            source is recorded_source and version is not None and version == get_tensor_version(source)
            for source, (recorded_source, version) in zip(sources, self._sources, strict=True)
        )

    def mark_current(self, *sources: Tensor) -> None:
        """Record that the products match the present values of `sources`."""
        self._sources = [(source, get_tensor_version(source)) for source in sources]

    def get_rows(self, row_indices: Tensor) -> Tensor:
        """Return a copy of the products of the prototypes at `row_indices` among the 2C rows, shape (N, K)."""
        return self._logits.flatten(0, 1).index_select(0, row_indices)

    def set_rows(self, row_indices: Tensor, rows: Tensor, *, num_classes: int) -> None:
        """Store the products `rows`, shape (N, K), at `row_indices`, and zeros for the other prototypes."""
        self._logits = rows.new_zeros(NUM_BANKS, num_classes, rows.shape[1])
        self._logits.flatten(0, 1).index_copy_(0, row_indices, rows)

    def update_deterministic_row(self, label: int, row: Tensor) -> None:
        """Store the products of the deterministic prototype of class `label`, shape (K,)."""
        self._logits[DETERMINISTIC, label] = row

    def update_exclusionary_rows(
        self, *, prototype_weights: Tensor, view_products: Tensor, view_weights: Tensor, norms: Tensor
    ) -> None:
        """Apply to the products the update that `update_exclusionary_prototypes` applied to the prototypes.

        Args:
            prototype_weights: As passed to that function, shape (C,).
            view_products: The products of its `views` with the hyper-class vectors, shape (V, K).
            view_weights: As passed to that function, shape (V, C).
            norms: Its return value, shape (C, 1).
        """
        rows = self._logits[EXCLUSIONARY]
        rows.mul_(prototype_weights.unsqueeze(1)).addmm_(view_weights.T, view_products).div_(norms)
