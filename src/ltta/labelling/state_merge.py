"""Keeping the corrections that another process writes to a state file while a `Labeller` is using its content."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ltta.data.class_names import normalize_class_name
from ltta.errors import UserError
from ltta.labelling.config import LabellerConfig
from ltta.labelling.corrections import WITHDRAWN, CorrectionLog, index_class_names
from ltta.labelling.state import LabelState, load_label_state
from ltta.utils.serialization import CorruptStateError

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MergeBase:
    """The config and the corrections that a state file had when this process last read or wrote it."""

    config: LabellerConfig
    corrections: CorrectionLog

    @classmethod
    def from_state(cls, state: LabelState) -> Self:
        """Create a merge base that later changes to `state` do not affect."""
        return cls(config=state.config, corrections=state.corrections.copy())


def merge_stored_corrections(path: Path, base: MergeBase, local: LabelState) -> CorrectionLog:
    """Return the corrections of `local`, together with the edits that the file has received since `base`.

    Args:
        path: The state file. The caller must hold its lock.
        base: The common ancestor of the file and `local`.
        local: The state that is about to replace the file. It is not modified.

    Raises:
        UserError: If the file's classes or settings have changed, or if both sides gave one image different labels.
    """
    stored = _load_if_intact(path)
    if stored is None:
        return local.corrections
    if base.config.find_mismatch(stored.config) is not None or not base.config.has_same_task(stored.config):
        raise _make_conflict_error(path, "changed its classes or settings")

    merged = local.corrections.copy()
    # The local side may have renamed classes.
    current_names = index_class_names(local.config.label_names, merged.former_names)

    def get_current_label(corrections: CorrectionLog, digest: str) -> str:
        class_name = corrections.labels.get(digest, WITHDRAWN)
        return current_names.get(normalize_class_name(class_name), class_name)

    new_histories = dict(stored.corrections.histories.items() - base.corrections.histories.items())
    for digest, history in sorted(new_histories.items()):
        stored_label = get_current_label(stored.corrections, digest)
        local_label = merged.labels.get(digest, WITHDRAWN)
        if local_label not in (stored_label, get_current_label(base.corrections, digest)):
            raise _make_conflict_error(
                path, f"labelled the image {digest[:12]} {stored_label!r}, which this labeller has as {local_label!r}"
            )
        merged.adopt_edits(digest, stored_label, history)

    if new_histories:
        logger.info("Corrections merged from another process's changes to %s: %d.", path, len(new_histories))
    return merged


def _load_if_intact(path: Path) -> LabelState | None:
    if not path.exists():
        return None
    try:
        return load_label_state(path)
    except CorruptStateError:
        return None


def _make_conflict_error(path: Path, change: str) -> UserError:
    return UserError(
        f"{path} has not been replaced: since this labeller read or wrote it, another process has {change}. "
        "Save to another path, or continue from Labeller.load."
    )
