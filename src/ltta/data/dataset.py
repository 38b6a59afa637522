"""A labelled image dataset, independent of its layout on disk."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from ltta.data.class_names import normalize_class_name, validate_class_count
from ltta.data.sampling import draw_within_class_ranks
from ltta.errors import UserError
from ltta.utils.table_formats import make_json_error
from ltta.utils.text import read_text_file

DEFAULT_TEMPLATE = "a photo of a {}."
# Outside the range of run seeds, so that a split and a sample drawn from it are independent.
_SPLIT_SEED = 2**32


@dataclass(frozen=True)
class ImageDataset:
    """Image paths with their labels, and the text from which the class prompts are built.

    Attributes:
        name: The name shown in results.
        class_names: The name of each class, in label order.
        paths: The image files.
        labels: The index into `class_names` of each image.
        root: The directory that paths are shown relative to.
        templates: Prompt templates, each with `{}` for the class name.
        descriptions_file: A JSON object that maps class names to descriptions, if the dataset has one.
        description_templates: The templates that are averaged with the descriptions, if they are not `templates`.
            `ensemble` stands for CLIP's 80 templates.
        is_custom: True for the user's own images; False for a benchmark dataset of the registry.
        paper_name: The name in the L-TTA paper's tables. Set only for the complete test split of a benchmark
            dataset, which is what the published scores refer to.

    Raises:
        UserError: If there are no images, or the number of classes is not supported.
    """

    name: str
    class_names: list[str]
    paths: list[Path]
    labels: list[int]
    root: Path
    templates: list[str] = field(default_factory=lambda: [DEFAULT_TEMPLATE])
    descriptions_file: Path | None = None
    description_templates: list[str] | Literal["ensemble"] | None = None
    is_custom: bool = True
    paper_name: str | None = None

    def __post_init__(self) -> None:
        if not self.paths:
            raise UserError(f"There are no images in {self.root}. Check the path and the layout (docs/data.md).")
        validate_class_count(len(self.class_names), source_name=self.name)

    def count_per_class(self) -> np.ndarray:
        """Return the number of images of each class, shape (C,)."""
        return np.bincount(self.labels, minlength=len(self.class_names))

    def sample_per_class(self, counts: np.ndarray, seed: int, complement: bool = False) -> Self:
        """Return a random subset, in the original order.

        Args:
            counts: The maximum number of images to select from each class, shape (C,).
            seed: Seeds the selection.
            complement: Whether to return the images that are not selected instead.

        Raises:
            UserError: If the subset is empty.
        """
        labels = np.asarray(self.labels)
        within_class_ranks = draw_within_class_ranks(labels, np.random.default_rng(seed))
        is_selected = within_class_ranks < counts[labels]
        indices = np.flatnonzero(~is_selected if complement else is_selected)
        if len(indices) == 0:
            raise UserError(
                f"{self.name} has too few images to split ({len(self.paths)}). "
                "Add images, or provide train, val and test directories."
            )
        paths = [self.paths[index] for index in indices]
        return replace(self, paths=paths, labels=labels[indices].tolist(), paper_name=None)

    def stratified_split(self, fraction: float, max_per_class: int | None = None) -> tuple[Self, Self]:
        """Split each class at random. The split does not depend on the seed of the run.

        Args:
            fraction: The fraction of each class that goes to the first subset, rounded half up.
            max_per_class: An upper limit on the number of images per class in the first subset.

        Returns:
            The first subset and its complement.

        Raises:
            UserError: If either subset is empty.
        """
        counts = (fraction * self.count_per_class() + 0.5).astype(int).clip(0, max_per_class)
        subset = self.sample_per_class(counts, _SPLIT_SEED)
        remainder = self.sample_per_class(counts, _SPLIT_SEED, complement=True)
        return subset, remainder

    def load_descriptions(self) -> list[list[str]] | None:
        """Return the descriptions of each class, or None if there is no `descriptions_file`.

        Raises:
            UserError: If the file is malformed, or a class has no description.
        """
        if self.descriptions_file is None:
            return None
        descriptions = _read_descriptions(self.descriptions_file, self.class_names)

        # Descriptions bias predictions toward the classes that have them, so every class must have one.
        undescribed_classes = [name for name, texts in zip(self.class_names, descriptions, strict=True) if not texts]
        if undescribed_classes:
            raise UserError(
                f"{self.descriptions_file} has no description for {len(undescribed_classes)} classes, "
                f"such as '{undescribed_classes[0]}'. Add them, or use prompts=template."
            )
        return descriptions


def _read_descriptions(path: Path, class_names: list[str]) -> list[list[str]]:
    """Return the descriptions of each class; an empty list for a class that the file lacks."""
    # The published CuPL files may repeat a class name, so the last entry wins, as in the papers' code.
    try:
        mapping = json.loads(read_text_file(path))
    except json.JSONDecodeError as error:
        raise make_json_error(path, error) from error
    message = f"{path} must be a JSON object that maps class names to lists of strings"
    if not isinstance(mapping, dict):
        raise UserError(f"{message}, with an entry for each class.")

    entries = {normalize_class_name(name): entry for name, entry in mapping.items()}
    descriptions = []
    for name in class_names:
        entry = entries.get(normalize_class_name(name), [])
        if isinstance(entry, str):
            descriptions.append([entry])
        elif isinstance(entry, list) and all(isinstance(text, str) for text in entry):
            descriptions.append([text.strip() for text in entry])
        else:
            raise UserError(f"{message}. Correct the entry of '{name}'.")
    return descriptions
