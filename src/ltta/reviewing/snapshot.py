"""An immutable view of the labels of all images, as arrays with one row per image file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from ltta.data.image_io import ImageRecord
from ltta.labelling.label import Label, apply_correction

Subset = Literal["all", "unsure", "new", "corrected", "changed", "last_changed"]
SUBSETS: tuple[Subset, ...] = get_args(Subset)
NO_LABEL = -1
"""The label index of an image without a correction, and of a missing runner-up."""
_RANKING_LENGTH = 3


class ReviewImage(NamedTuple):
    """One image file of a review.

    Attributes:
        id: The image's position among the review's files.
        path: The file.
        label: The user's label if there is one, or else `prediction`.
        prediction: The method's label.
        is_corrected: Whether the user has assigned or confirmed the label.
    """

    id: int
    path: Path
    label: Label
    prediction: Label
    is_corrected: bool


class ImageIndex:
    """The files of a review. Copies of an image have one content hash and several indices.

    Args:
        records: The files.
        new_digests: The images that were labelled last, in one call.
    """

    def __init__(self, records: Sequence[ImageRecord], new_digests: Collection[str]) -> None:
        self.records = records
        self.digests = [record.digest for record in records]
        self._indices_by_digest: dict[str, list[int]] = {}
        for index, digest in enumerate(self.digests):
            self._indices_by_digest.setdefault(digest, []).append(index)
        self.is_new = self.create_mask(new_digests)

    def __len__(self) -> int:
        return len(self.records)

    def get_indices(self, digest: str) -> Sequence[int]:
        """Return the indices of the files with this content, of which there may be none."""
        return self._indices_by_digest.get(digest, ())

    def create_mask(self, digests: Collection[str]) -> np.ndarray:
        """Return whether each file has one of the content hashes, shape (N,)."""
        mask = np.zeros(len(self), dtype=bool)
        mask[[index for digest in digests for index in self.get_indices(digest)]] = True
        return mask


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """The method's labels for N images.

    Attributes:
        label_names: The classes, then `NONE_LABEL`. Label indices refer to this list.
        labels: The label of each image.
        label_indices: The predicted label and its runners-up, shape (N, 3), padded with `NO_LABEL`.
        probabilities: Their probabilities, shape (N, 3), padded with zero.
    """

    label_names: Sequence[str]
    labels: Sequence[Label]
    label_indices: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_labels(cls, labels: Sequence[Label], label_names: Sequence[str]) -> Self:
        """Convert the labels to arrays."""
        index_by_name = {name: index for index, name in enumerate(label_names)}
        label_indices = np.full((len(labels), _RANKING_LENGTH), NO_LABEL)
        probabilities = np.zeros((len(labels), _RANKING_LENGTH))
        for row, label in enumerate(labels):
            for rank, (name, probability) in enumerate([(label.name, label.confidence), *label.runners_up]):
                label_indices[row, rank] = index_by_name[name]
                probabilities[row, rank] = probability
        return cls(label_names=label_names, labels=labels, label_indices=label_indices, probabilities=probabilities)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The labels at one moment. Each array has shape (N,).

    Attributes:
        images: The files.
        predictions: The method's labels.
        confidence_threshold: A prediction with a lower confidence is unsure.
        user_label_indices: The user's label, or `NO_LABEL`.
        initial_label_indices: The predicted label when the review was opened, or `NO_LABEL` if its class is gone.
        previous_label_indices: The same for the predictions that `predictions` replaced.
        version: Increases with every change.
        predictions_version: Increases whenever `predictions` is replaced.
    """

    images: ImageIndex
    predictions: Predictions
    confidence_threshold: float
    user_label_indices: np.ndarray
    initial_label_indices: np.ndarray
    previous_label_indices: np.ndarray
    version: int = 0
    predictions_version: int = 0

    @classmethod
    def from_predictions(cls, images: ImageIndex, predictions: Predictions, confidence_threshold: float) -> Self:
        """Create the first snapshot of a review, without corrections."""
        return cls(
            images=images,
            predictions=predictions,
            confidence_threshold=confidence_threshold,
            user_label_indices=np.full(len(images), NO_LABEL),
            initial_label_indices=predictions.label_indices[:, 0],
            previous_label_indices=predictions.label_indices[:, 0],
        )

    @property
    def label_names(self) -> Sequence[str]:
        """See `Predictions`."""
        return self.predictions.label_names

    @cached_property
    def is_corrected(self) -> np.ndarray:
        """Whether the user has assigned or confirmed each label."""
        return self.user_label_indices != NO_LABEL

    @cached_property
    def label_indices(self) -> np.ndarray:
        """The user's label if there is one, or else the predicted label."""
        return np.where(self.is_corrected, self.user_label_indices, self.predictions.label_indices[:, 0])

    @cached_property
    def confidences(self) -> np.ndarray:
        """The confidence of `label_indices`."""
        return np.where(self.is_corrected, 1.0, self.predictions.probabilities[:, 0])

    def with_user_labels(self, labels: Mapping[str, str]) -> Self:
        """Return a copy with the corrections in `labels`, by content hash. Those of unlisted classes are inactive."""
        index_by_name = {name: index for index, name in enumerate(self.label_names)}
        user_label_indices = np.full(len(self.images), NO_LABEL)
        for digest, name in labels.items():
            for index in self.images.get_indices(digest):
                user_label_indices[index] = index_by_name.get(name, NO_LABEL)
        return replace(self, user_label_indices=user_label_indices, version=self.version + 1)

    def with_predictions(self, predictions: Predictions, new_label_indices: Sequence[int | None]) -> Self:
        """Return a copy with other predictions.

        Args:
            predictions: The predictions, which may be for other classes.
            new_label_indices: The index in `predictions` of each of `label_names`, or None for a removed class.
        """
        # The last entry maps `NO_LABEL` to itself.
        mapping = np.array([NO_LABEL if index is None else index for index in (*new_label_indices, None)])
        return replace(
            self,
            predictions=predictions,
            user_label_indices=mapping[self.user_label_indices],
            initial_label_indices=mapping[self.initial_label_indices],
            previous_label_indices=mapping[self.predictions.label_indices[:, 0]],
            version=self.version + 1,
            predictions_version=self.predictions_version + 1,
        )

    def get_image(self, index: int) -> ReviewImage:
        """Return the file at `index` with its labels."""
        prediction = self.predictions.labels[index]
        is_corrected = bool(self.is_corrected[index])
        user_label = self.label_names[self.user_label_indices[index]] if is_corrected else None
        return ReviewImage(
            id=index,
            path=self.images.records[index].path,
            label=apply_correction(prediction, user_label),
            prediction=prediction,
            is_corrected=is_corrected,
        )

    def create_mask(self, subset: Subset) -> np.ndarray:
        """Return whether each image is in `subset`. `Review.list_images` describes the subsets."""
        match subset:
            case "all":
                return np.ones(len(self.images), dtype=bool)
            case "unsure":
                return self.confidences < self.confidence_threshold
            case "new":
                return self.images.is_new
            case "corrected":
                return self.is_corrected
            case "changed":
                return ~self.is_corrected & (self.label_indices != self.initial_label_indices)
            case "last_changed":
                return ~self.is_corrected & (self.label_indices != self.previous_label_indices)

    def count_labels(self, mask: np.ndarray) -> dict[str, int]:
        """Return the number of images with each of `label_names`, among those in `mask`."""
        counts = np.bincount(self.label_indices[mask], minlength=len(self.label_names))
        return dict(zip(self.label_names, counts.tolist(), strict=True))
