"""The label state file, which `Labeller.save` and `ltta label --state` write.

The literal keys in this module are the file format. To change them, increment the version of `LABEL_STATE_FORMAT` and
add a migration.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

from ltta.errors import UserError
from ltta.labelling.audit_record import AuditRecord, deserialize_audit, serialize_audit
from ltta.labelling.config import LabellerConfig
from ltta.labelling.corrections import CorrectionLog
from ltta.labelling.journal import delete_journal, get_journal_path, read_journal
from ltta.labelling.label import Label
from ltta.labelling.migrations import migrate_label_state_v1, migrate_label_state_v2
from ltta.settings.method import load_method_settings, load_stored_method_settings
from ltta.utils.file_io import exclusive_lock, remove_temporary_files, sync_parent_directory
from ltta.utils.formats import Payload, StoredFormat
from ltta.utils.serialization import CorruptStateError, load_state, save_state

LABEL_STATE_FORMAT = StoredFormat(
    version=3, kind="label state", migrations={1: migrate_label_state_v1, 2: migrate_label_state_v2}
)


@dataclass(frozen=True, kw_only=True)
class LabelState:
    """Everything needed to continue labelling in another process.

    Attributes:
        config: The config that the method was built from.
        uses_auxiliary_encoder: Whether the method was built with an auxiliary encoder.
        method_state: The result of `serialize_method_state`, or None if the method has not learned anything.
        predicted_labels: The label of each image that `ltta label` has processed, by content hash. It is None if the
            classes have changed since.
        has_outdated_predictions: Whether corrections have been learned since `predicted_labels` were computed.
        corrections: The user's labels.
        precisions: The precision that each encoder ran in, by its name. `precision=auto` keeps it on a CPU.
        new_image_count: The number of entries at the end of `predicted_labels` that were added last, in one call.
        audit: The latest audit of the labels.
    """

    config: LabellerConfig
    uses_auxiliary_encoder: bool
    method_state: Payload | None
    predicted_labels: Mapping[str, Label | None] = field(default_factory=dict)
    has_outdated_predictions: bool = False
    corrections: CorrectionLog = field(default_factory=CorrectionLog)
    precisions: Mapping[str, str] = field(default_factory=dict)
    new_image_count: int = 0
    audit: AuditRecord | None = None

    def without_method_state(self) -> LabelState:
        """Return a copy with the same corrections, whose method has learned nothing."""
        corrections = replace(self.corrections, learned_labels={})
        return replace(self, method_state=None, predicted_labels={}, corrections=corrections)


@contextmanager
def lock_state_file(path: Path) -> Iterator[None]:
    """Hold the lock of a state file, and delete what killed writers have left behind.

    Raises:
        UserError: If another process holds the lock.
    """
    resolved_path = path.resolve()
    lock_path = resolved_path.with_name(f".{resolved_path.name}.lock")
    error_message = (
        f"Another process is using {path}. Stop it if it is `ltta review`, or else wait for it to finish, "
        "or choose another state file."
    )
    with exclusive_lock(lock_path, error_message):
        remove_temporary_files(path, get_journal_path(path))
        yield


def save_label_state(path: Path, state: LabelState, *, keep_journal: bool = False) -> None:
    """Write `state` atomically, in the current format version, and delete its journal unless `keep_journal` is set."""
    payload = {
        "config": _serialize_config(state.config),
        "uses_auxiliary_encoder": state.uses_auxiliary_encoder,
        "method_state": state.method_state,
        "predicted_labels": _serialize_labels(state.predicted_labels, state.config.label_names),
        "has_outdated_predictions": state.has_outdated_predictions,
        "corrections": _serialize_corrections(state.corrections),
        "precisions": dict(state.precisions),
        "new_image_count": state.new_image_count,
        "audit": serialize_audit(state.audit),
    }
    save_state(path, LABEL_STATE_FORMAT, payload)
    sync_parent_directory(path)
    if not keep_journal:
        delete_journal(path)


def load_label_state(
    path: Path, config_directories: Sequence[Path] = (), method_class: type | None = None
) -> LabelState:
    """Read a state file of the current or an earlier format version, and apply its journal.

    Args:
        path: The state file.
        config_directories: Directories with the configs of the external methods that the state may name.
        method_class: An external method that the state may name.

    Raises:
        UserError: If the file is missing or corrupt, is not a label state, was written by a later release, or names
            a method that is not registered.
    """
    try:
        # A concurrent review deletes the journal after it has written the state, so this order misses no edit.
        journal = read_journal(path)
        payload = load_state(path, LABEL_STATE_FORMAT)
        if method_class is not None:
            # Loading a class registers it. Its constructor may have options without a default.
            load_method_settings(method_class, options=payload["config"]["method_settings"]["options"])
        config = _deserialize_config(payload["config"], config_directories)
        corrections = _deserialize_corrections(payload["corrections"])
        if journal is not None:
            journal.apply(corrections)
        return LabelState(
            config=config,
            uses_auxiliary_encoder=payload["uses_auxiliary_encoder"],
            method_state=payload["method_state"],
            predicted_labels=_deserialize_labels(payload["predicted_labels"], config.label_names),
            has_outdated_predictions=payload["has_outdated_predictions"],
            corrections=corrections,
            precisions=dict(payload.get("precisions", {})),
            new_image_count=payload.get("new_image_count", 0),
            audit=deserialize_audit(payload.get("audit")) if journal is None else journal.audit,
        )
    except OSError as error:
        raise UserError(f"Cannot read the state {path}: {error.strerror or error}. Check the path.") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CorruptStateError(path, LABEL_STATE_FORMAT) from error


def _serialize_corrections(corrections: CorrectionLog) -> Payload:
    return {
        "labels": corrections.labels,
        "histories": corrections.histories,
        "learned_labels": corrections.learned_labels,
        "former_names": corrections.former_names,
    }


def _deserialize_corrections(payload: Payload) -> CorrectionLog:
    return CorrectionLog(
        labels=dict(payload["labels"]),
        histories=dict(payload["histories"]),
        learned_labels=dict(payload["learned_labels"]),
        former_names=dict(payload["former_names"]),
    )


def _serialize_config(config: LabellerConfig) -> Payload:
    return {
        "class_names": config.class_names,
        "prompts": config.prompts,
        "templates": config.templates,
        "descriptions": config.descriptions,
        "closed_set": config.closed_set,
        "framing": config.framing,
        "requested_settings": config.requested_settings,
        # The fields of `MethodSettings` are the public keys of a method's config file.
        "method_settings": config.method_settings.model_dump(),
        "method_source_hash": config.method_source_hash,
        "backbone_name": config.backbone_name,
        "weights_path": _serialize_path(config.weights_path),
        "weights_sha256": config.weights_sha256,
        "logit_bias": config.logit_bias,
        "model_directory": _serialize_path(config.model_directory),
        "model_sha256": config.model_sha256,
    }


def _deserialize_config(payload: Payload, config_directories: Sequence[Path]) -> LabellerConfig:
    return LabellerConfig(
        class_names=payload["class_names"],
        prompts=payload["prompts"],
        templates=payload["templates"],
        descriptions=payload["descriptions"],
        closed_set=payload["closed_set"],
        framing=payload["framing"],
        requested_settings=payload["requested_settings"],
        method_settings=load_stored_method_settings(payload["method_settings"], config_directories),
        method_source_hash=payload["method_source_hash"],
        backbone_name=payload["backbone_name"],
        weights_path=_deserialize_path(payload["weights_path"]),
        weights_sha256=payload["weights_sha256"],
        logit_bias=payload["logit_bias"],
        model_directory=_deserialize_path(payload["model_directory"]),
        model_sha256=payload["model_sha256"],
    )


def _serialize_path(path: Path | None) -> str | None:
    return None if path is None else str(path)


def _deserialize_path(text: str | None) -> Path | None:
    return None if text is None else Path(text)


def _serialize_labels(labels: Mapping[str, Label | None], label_names: Sequence[str]) -> str:
    """Pack the labels into one string, which `torch.load` reads much faster than one tuple per image.

    Each line has the form `<digest> <zero-shot class index> <class index> <probability> ...`, with the pairs in
    descending order of probability, or consists of the digest if the label is None. The indices refer to
    `label_names`.
    """
    index_by_name = {name: index for index, name in enumerate(label_names)}
    lines = []
    for digest, label in labels.items():
        if label is None:
            lines.append(digest)
            continue
        ranking = [(label.name, label.confidence), *label.runners_up]
        ranking_text = " ".join(f"{index_by_name[name]} {probability}" for name, probability in ranking)
        lines.append(f"{digest} {index_by_name[label.zero_shot]} {ranking_text}")
    return "\n".join(lines)


def _deserialize_labels(text: str, label_names: Sequence[str]) -> dict[str, Label | None]:
    labels: dict[str, Label | None] = {}
    for line in text.splitlines():
        digest, *label_fields = line.split()
        if not label_fields:
            labels[digest] = None
            continue
        zero_shot_index, *ranking_fields = label_fields
        ranking = [
            (label_names[int(class_index)], float(probability))
            for class_index, probability in batched(ranking_fields, 2, strict=True)
        ]
        name, confidence = ranking[0]
        labels[digest] = Label(
            name=name,
            confidence=confidence,
            runners_up=tuple(ranking[1:]),
            zero_shot=label_names[int(zero_shot_index)],
        )
    return labels
