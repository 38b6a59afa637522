"""Loading a custom dataset: one directory per class, or a table of paths and labels."""

import logging
import string
from collections.abc import Sequence
from pathlib import Path

from ltta.data.class_names import NONE_LABEL, is_none_label, normalize_class_name, validate_descriptive_names
from ltta.data.dataset import DEFAULT_TEMPLATE, ImageDataset
from ltta.data.image_io import find_images, has_image_name, list_subdirectories
from ltta.errors import UserError
from ltta.settings.validators import validate_templates
from ltta.utils.path_resolver import PathResolver
from ltta.utils.tables import Row, Table, read_table
from ltta.utils.text import format_excerpt, read_text_file

logger = logging.getLogger(__name__)

type NamedSample = tuple[Path, str]
"""The path of an image and the name of its class."""

SPLIT_NAMES = frozenset({"train", "val", "test"})
_TEMPLATES_FILE = "templates.txt"
_DESCRIPTIONS_FILE = "descriptions.json"
SAMPLE_COLUMNS = {
    "path": ("path", "file", "file name", "file path", "image", "image path", "image name", "image file"),
    "label": ("label", "class", "class name", "category", "label name", "species"),
}
"""The accepted header names of the two columns of a labelled table, in order of preference."""
_DIRECTORY_COLUMN = "image_directory"
_LABELLER_COLUMNS = {_DIRECTORY_COLUMN: (_DIRECTORY_COLUMN,), "suggested": ("suggested",)}


def load_custom_dataset(path: Path, split: str = "test") -> ImageDataset:
    """Load a custom dataset. Its classes are in sorted order, and images labelled `NONE_LABEL` are left out.

    Args:
        path: A table, a directory of class directories, or a directory of split directories.
        split: `train`, `val` or `test`. A directory without splits is a test split. Ignored for a table.

    Raises:
        UserError: If the split does not exist, or the layout is ambiguous.
    """
    if path.is_file():
        samples = read_table_samples(path, roots=[path.parent])
        return _build_dataset(samples, name=path.stem, root=path.parent, metadata_directory=path.parent)

    splits = list_custom_splits(path)
    if split in splits:
        root = path / split
    elif split == "test" and not splits:
        root = path
    else:
        raise UserError(f"{path} has no {split} split. Add {split}/CLASS directories beside the other splits.")
    samples = read_directory_samples(root)
    return _build_dataset(samples, name=_get_dataset_name(path), root=root, metadata_directory=path)


def list_custom_splits(path: Path) -> set[str]:
    """Return the names of the split directories of `path`; an empty set if it has any other subdirectory."""
    if not path.is_dir():
        return set()
    names = {subdirectory.name for subdirectory in list_subdirectories(path)}
    return names if names <= SPLIT_NAMES else set()


def read_directory_samples(directory: Path, allow_empty_classes: bool = False) -> list[NamedSample]:
    """List the images under each subdirectory of `directory`, with the subdirectory's name as the class name.

    Raises:
        UserError: If an image is outside the class directories, two directories name the same class, or a class
            directory has no images and `allow_empty_classes` is false.
    """
    unassigned_images = [path for path in directory.iterdir() if has_image_name(path) and path.is_file()]
    if unassigned_images:
        raise UserError(
            f"{unassigned_images[0]} is not in a class directory. "
            f"Create one subdirectory of {directory} per class, and move the image into one."
        )

    samples: list[NamedSample] = []
    directories_by_class: dict[str, Path] = {}
    for class_directory in list_subdirectories(directory):
        existing_directory = directories_by_class.setdefault(
            normalize_class_name(class_directory.name), class_directory
        )
        if existing_directory != class_directory:
            raise UserError(
                f"{existing_directory} and {class_directory} name the same class. Merge them, or rename one."
            )
        image_paths = find_images(class_directory)
        if not image_paths and not allow_empty_classes:
            raise UserError(f"The class directory {class_directory} has no images. Add images, or remove it.")
        samples.extend((path, class_directory.name) for path in image_paths)
    return samples


def read_table_samples(table_path: Path, roots: Sequence[Path]) -> list[NamedSample]:
    """Read the `path` and `label` columns of a table.

    Args:
        table_path: The table. Its optional column `image_directory`, which `ltta label` writes, holds the directory
            that the row's path starts from, relative to the table.
        roots: The other directories that a path may start from, in order of preference.

    Returns:
        One sample per distinct path, sorted by path.

    Raises:
        UserError: If the header is missing, a row is incomplete, a file does not exist, or a path has two labels.
    """
    table = read_table(table_path, SAMPLE_COLUMNS | _LABELLER_COLUMNS, required=SAMPLE_COLUMNS)
    table.check_row_lengths()
    for row in table.title_rows:
        if has_image_name(Path(table.get_cell(row, "path"))):
            raise UserError(f"{table.format_location(row)}: this image is above the header. Move the header up.")

    resolver = PathResolver()
    if "suggested" in table.column_indices and _DIRECTORY_COLUMN not in table.column_indices:
        roots = _infer_image_directory(table, roots, resolver)

    rows_by_path: dict[Path, Row] = {}
    for row in table.rows:
        label = table.get_cell(row, "label")
        if not table.get_cell(row, "path") or not label:
            raise UserError(f"{table.format_location(row)}: the row lacks a path or a label. Complete or delete it.")
        if "\n" in label:
            raise UserError(f"{table.format_location(row)}: the label spans several lines. Look for a stray quote.")
        first_row = rows_by_path.setdefault(_resolve_image_path(table, row, roots, resolver), row)
        first_label = table.get_cell(first_row, "label")
        if normalize_class_name(first_label) != normalize_class_name(label):
            raise UserError(
                f"{table.format_location(row)}: {table.get_cell(row, 'path')} has two different labels, "
                f"'{first_label}' and '{label}'. Keep one."
            )
    return sorted((path, table.get_cell(row, "label")) for path, row in rows_by_path.items())


def _infer_image_directory(table: Table, roots: Sequence[Path], resolver: PathResolver) -> Sequence[Path]:
    """Return the roots of a table that an earlier `ltta label` wrote, which does not record its image directory.

    They are `roots`, unless these contain no listed file and exactly one directory beside the table contains all.
    """
    listed_paths = [table.get_cell(row, "path") for row in table.rows]
    if any(resolver.resolve(listed_path, roots) for listed_path in listed_paths):
        return roots
    directories = [
        directory
        for directory in list_subdirectories(table.path.parent)
        if all(resolver.resolve(listed_path, [directory]) for listed_path in listed_paths)
    ]
    if len(directories) != 1:
        return roots
    logger.info(f"{table.path} has no column '{_DIRECTORY_COLUMN}'. Its files were found in {directories[0]}.")
    return directories


def _resolve_image_path(table: Table, row: Row, roots: Sequence[Path], resolver: PathResolver) -> Path:
    if listed_directory := table.get_cell(row, _DIRECTORY_COLUMN):
        image_directory = resolver.resolve(listed_directory, [table.path.parent])
        if image_directory is not None:
            roots = [image_directory, *roots]

    listed_path = table.get_cell(row, "path")
    path = resolver.resolve(listed_path, roots)
    if path is None:
        searched_directories = " or ".join(dict.fromkeys(str(root.absolute()) for root in roots))
        raise UserError(
            f"{table.format_location(row)}: there is no file {format_excerpt(listed_path)} in {searched_directories}. "
            f"Correct the path, or give the directory that it starts from in a column '{_DIRECTORY_COLUMN}'."
        )
    return path


def _get_dataset_name(directory: Path) -> str:
    """Return the name of `directory`, prefixed with that of its parent if it is a split directory."""
    resolved_directory = directory.resolve()
    if resolved_directory.name in SPLIT_NAMES:
        return f"{resolved_directory.parent.name}/{resolved_directory.name}"
    return resolved_directory.name


def _build_dataset(samples: list[NamedSample], *, name: str, root: Path, metadata_directory: Path) -> ImageDataset:
    listed_samples = [(path, class_name) for path, class_name in samples if not is_none_label(class_name)]
    if unlisted_count := len(samples) - len(listed_samples):
        logger.info(f"Images of {name} that are left out because their label is {NONE_LABEL}: {unlisted_count:,}.")

    # Of several spellings of a class name, the first is used.
    canonical_names: dict[str, str] = {}
    for _, class_name in listed_samples:
        canonical_names.setdefault(normalize_class_name(class_name), class_name)
    class_names = sorted(canonical_names.values())
    class_indices = {normalize_class_name(class_name): index for index, class_name in enumerate(class_names)}

    templates = _read_templates(metadata_directory / _TEMPLATES_FILE)
    descriptions_file = metadata_directory / _DESCRIPTIONS_FILE
    dataset = ImageDataset(
        name=name,
        class_names=class_names,
        paths=[path for path, _ in listed_samples],
        labels=[class_indices[normalize_class_name(class_name)] for _, class_name in listed_samples],
        root=root,
        templates=templates or [DEFAULT_TEMPLATE],
        descriptions_file=descriptions_file if descriptions_file.is_file() else None,
    )
    if not templates and dataset.descriptions_file is None:
        _check_numeric_names(dataset, metadata_directory)
    return dataset


def _check_numeric_names(dataset: ImageDataset, metadata_directory: Path) -> None:
    """Reject class ids in place of names. The ten digits may be the real classes, as in MNIST, so they are logged."""
    remedy = f"or add {_DESCRIPTIONS_FILE} or {_TEMPLATES_FILE} to {metadata_directory}"
    if dataset.class_names == list(string.digits):
        logger.warning(
            f"The classes of {dataset.name} are read as the digits 0 to 9. If they are ids, rename them, {remedy}."
        )
    else:
        validate_descriptive_names(dataset.class_names, source_name=dataset.name, remedy=remedy)


def _read_templates(path: Path) -> list[str]:
    """Read one template per line; none if the file is missing."""
    if not path.is_file():
        return []
    templates = [line.strip() for line in read_text_file(path).splitlines() if line.strip()]
    validate_templates(templates, source_name=str(path))
    return templates
