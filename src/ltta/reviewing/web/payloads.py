"""The JSON that the page receives. Columns have one entry per image, and labels are indices into `label_names`."""

from dataclasses import asdict

import numpy as np

from ltta.reviewing.review import Review
from ltta.reviewing.snapshot import SUBSETS, Snapshot
from ltta.utils.formats import Payload


def serialize_files(review: Review) -> Payload:
    """Return what stays the same throughout a review."""
    # All paths start with the directory, and `Path.relative_to` would take a second for 50,000 of them.
    prefix_length = len(review.image_directory.parts)
    return {
        "title": review.image_directory.resolve().name,
        "paths": ["/".join(record.path.parts[prefix_length:]) for record in review.snapshot.images.records],
    }


def serialize_status(review: Review, error: str | None, *, version: int, predictions_version: int) -> Payload:
    """Return the progress of the relabelling, and the columns that differ from those of the client's versions."""
    # This is read before the snapshot, so that False implies that the snapshot has the latest predictions.
    is_relabelling = review.needs_relabel
    snapshot = review.snapshot
    status = {"is_relabelling": is_relabelling, "error": error, "undo_description": review.undo_description}
    if version != snapshot.version:
        status |= _serialize_corrections(snapshot)
    if predictions_version != snapshot.predictions_version:
        status |= _serialize_predictions(snapshot)
    return status


def serialize_audit_status(review: Review) -> Payload:
    """Return the report of the latest audit and the id of its next image, each None if there is none."""
    report = review.get_audit_report()
    image = review.get_audit_image()
    return {"report": None if report is None else asdict(report), "image_id": None if image is None else image.id}


def _serialize_corrections(snapshot: Snapshot) -> Payload:
    return {
        "version": snapshot.version,
        "user_labels": snapshot.user_label_indices.tolist(),
        "subset_counts": {subset: int(snapshot.create_mask(subset).sum()) for subset in SUBSETS},
        "label_counts": list(snapshot.count_labels(snapshot.create_mask("all")).values()),
    }


def _serialize_predictions(snapshot: Snapshot) -> Payload:
    predictions = snapshot.predictions
    return {
        "predictions_version": snapshot.predictions_version,
        "label_names": snapshot.label_names,
        "ranked_labels": predictions.label_indices.T.tolist(),
        # Rounding down never shows an uncertain label as 100%, or an unsure one at the threshold.
        "ranked_percents": np.floor(100 * predictions.probabilities.T).astype(int).tolist(),
        "initial_labels": snapshot.initial_label_indices.tolist(),
        "previous_labels": snapshot.previous_label_indices.tolist(),
        "is_unsure": (predictions.probabilities[:, 0] < snapshot.confidence_threshold).astype(int).tolist(),
    }
