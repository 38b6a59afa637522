"""The stored data of an audit. `ltta.reviewing.audit` draws its sample and computes its estimates."""

from dataclasses import dataclass
from typing import NamedTuple

from ltta.utils.formats import Payload


class AuditAnswer(NamedTuple):
    """The content hash of a sampled image, its predicted label and the user's label."""

    digest: str
    predicted_name: str
    true_name: str


@dataclass(frozen=True, kw_only=True)
class AuditRecord:
    """A measurement of the labels as they were when the audit started.

    Attributes:
        seed: Determines the order in which the images are sampled.
        labels_fingerprint: Identifies the images and the labels that are measured.
        predicted_counts: The number of images with each predicted label. These images are the sampled population.
        corrected_counts: The number of images with each label that the user had assigned before the audit.
        answers: The answers, in sampling order.
        is_open: Whether the labels are still those that are measured. The method has not learned the answers.
    """

    seed: int
    labels_fingerprint: str
    predicted_counts: dict[str, int]
    corrected_counts: dict[str, int]
    answers: tuple[AuditAnswer, ...] = ()
    is_open: bool = True


def serialize_audit(audit: AuditRecord | None) -> Payload | None:
    """Convert `audit` to plain values, as a state file and its journal store it."""
    if audit is None:
        return None
    return {
        "seed": audit.seed,
        "labels_fingerprint": audit.labels_fingerprint,
        "predicted_counts": audit.predicted_counts,
        "corrected_counts": audit.corrected_counts,
        "answers": [list(answer) for answer in audit.answers],
        "is_open": audit.is_open,
    }


def deserialize_audit(payload: Payload | None) -> AuditRecord | None:
    """Invert `serialize_audit`."""
    if payload is None:
        return None
    return AuditRecord(
        seed=payload["seed"],
        labels_fingerprint=payload["labels_fingerprint"],
        predicted_counts=dict(payload["predicted_counts"]),
        corrected_counts=dict(payload["corrected_counts"]),
        answers=tuple(AuditAnswer(*answer) for answer in payload["answers"]),
        is_open=payload["is_open"],
    )
