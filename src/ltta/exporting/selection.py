"""Matching the files of a directory to their labels in a state, and selecting those to export."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ltta.data.class_names import NONE_LABEL, normalize_class_name
from ltta.data.image_io import ImageRecord
from ltta.errors import UserError
from ltta.labelling.corrections import index_class_names
from ltta.labelling.label import Label
from ltta.labelling.result import format_file_counts

UNLABELLED = "without a label"
NO_LISTED_CLASS = f"labelled {NONE_LABEL}"
NOT_REVIEWED = "not reviewed"
LOW_CONFIDENCE = "below the minimum confidence"


@dataclass(frozen=True, kw_only=True, slots=True)
class LabelledImage:
    """An image file and the class that it is exported with.

    Attributes:
        record: The file and its content hash.
        relative_path: Its path in the image directory, with forward slashes.
        class_name: The user's label if there is one, or else the predicted class.
        confidence: The probability of `class_name`; 1 for the user's label.
        is_reviewed: Whether the user has corrected or confirmed the label.
    """

    record: ImageRecord
    relative_path: str
    class_name: str
    confidence: float
    is_reviewed: bool


@dataclass(frozen=True, kw_only=True)
class SelectionCriteria:
    """Which labelled images are exported.

    Attributes:
        min_confidence: Predictions with a lower confidence are excluded.
        reviewed_only: Whether all predictions are excluded.
        none_class: The class that images of no listed class are exported as. If None, they are excluded.
    """

    min_confidence: float
    reviewed_only: bool
    none_class: str | None


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Every image file of a directory, either selected or excluded.

    Attributes:
        image_directory: The directory.
        class_names: All classes, including those without images.
        images: The selected images, in path order.
        exclusion_reasons: The reason for each of the other files.
    """

    image_directory: Path
    class_names: list[str]
    images: list[LabelledImage]
    exclusion_reasons: dict[ImageRecord, str]

    def list_records(self) -> list[ImageRecord]:
        """Return all files, whether selected or excluded."""
        return [*(image.record for image in self.images), *self.exclusion_reasons]

    def count_exclusions(self) -> Counter[str]:
        """Return the number of excluded files by reason."""
        return Counter(self.exclusion_reasons.values())

    def check_not_empty(self) -> None:
        """Raise `UserError` if no image is selected."""
        if not self.images:
            raise UserError(
                f"No image is left to export: {format_file_counts(self.count_exclusions())}. "
                "Review some images, or relax --min-confidence or --reviewed-only."
            )


def select_images(
    records: Sequence[ImageRecord],
    *,
    image_directory: Path,
    class_names: Sequence[str],
    predictions: Mapping[str, Label | None],
    user_labels: Mapping[str, str],
    criteria: SelectionCriteria,
) -> Selection:
    """Give each file its label, and apply `criteria`.

    Args:
        records: The files under `image_directory`.
        image_directory: The directory being exported.
        class_names: The classes of the state.
        predictions: The predicted labels, by content hash.
        user_labels: The active corrections and confirmations, by content hash.
        criteria: Which images to select.
    """
    none_class = criteria.none_class
    if none_class is not None:
        none_class = index_class_names(class_names, former_names={}).get(normalize_class_name(none_class), none_class)

    images = []
    exclusion_reasons = {}
    for record in records:
        is_reviewed = record.digest in user_labels
        if is_reviewed:
            label_name, confidence = user_labels[record.digest], 1.0
        elif (prediction := predictions.get(record.digest)) is not None:
            label_name, confidence = prediction.name, prediction.confidence
        else:
            exclusion_reasons[record] = UNLABELLED
            continue

        class_name = none_class if label_name == NONE_LABEL else label_name
        if class_name is None:
            exclusion_reasons[record] = NO_LISTED_CLASS
        elif criteria.reviewed_only and not is_reviewed:
            exclusion_reasons[record] = NOT_REVIEWED
        elif confidence < criteria.min_confidence:
            exclusion_reasons[record] = LOW_CONFIDENCE
        else:
            image = LabelledImage(
                record=record,
                relative_path=record.path.relative_to(image_directory).as_posix(),
                class_name=class_name,
                confidence=confidence,
                is_reviewed=is_reviewed,
            )
            images.append(image)

    added_names = [] if none_class is None or none_class in class_names else [none_class]
    return Selection(
        image_directory=image_directory,
        class_names=[*class_names, *added_names],
        images=images,
        exclusion_reasons=exclusion_reasons,
    )


def count_classes(images: Iterable[LabelledImage]) -> Counter[str]:
    """Return the number of images by class name."""
    return Counter(image.class_name for image in images)
