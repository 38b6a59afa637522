"""The format `directories`: one directory per class, optionally below `train` and `val`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ltta.data.custom import SPLIT_NAMES
from ltta.data.image_io import scan_directory
from ltta.errors import UserError
from ltta.exporting.file_names import assign_directory_names, assign_file_names
from ltta.exporting.image_files import (
    OutputFormat,
    TransferMode,
    get_source_digest,
    plan_image_file,
    select_output_format,
)
from ltta.exporting.output_directory import OutputDirectory, PlannedFile, open_output_directory
from ltta.exporting.result import ExportResult
from ltta.exporting.selection import LabelledImage, Selection, count_classes
from ltta.labelling.label_table import CONFIDENCE_DECIMALS, write_table
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.logging import create_progress_bar

logger = logging.getLogger(__name__)

type SplitFunction = Callable[[Sequence[LabelledImage]], list[str]]
"""Returns the name of each image's split."""

IDENTICAL_COPY = "identical to another file"
UNSPLITTABLE_CLASS = "of a class that is too small to split"
_INDEX_FILE_NAME = "images.csv"
_INDEX_COLUMNS = ("path", "label", "split", "confidence", "reviewed", "source")
_NO_SPLIT = ""
_MAX_LOGGED_CLASS_NAMES = 10


def write_directories(
    selection: Selection, output_path: Path, *, mode: TransferMode, assign_splits: SplitFunction | None
) -> ExportResult:
    """Make `output_path` contain exactly the selected images, each in the directory of its class.

    Args:
        selection: The images.
        output_path: The output directory, which may contain an earlier export.
        mode: Whether to copy or to link the images.
        assign_splits: If None, the export is not split.

    Raises:
        UserError: If no image is left to export, if the output directory overlaps the images or contains others, or if
            a file cannot be written.
    """
    selection.check_not_empty()
    _check_separate_from_sources(selection, output_path)
    with open_output_directory(output_path, "directories") as output_directory:
        _check_previous_images(selection, output_directory)
        # Of identical files, the first in path order is exported.
        unique_images = list({image.record.digest: image for image in reversed(selection.images)}.values())
        unique_images.sort(key=lambda image: image.record.digest)
        if assign_splits is None:
            splits = dict.fromkeys(unique_images, _NO_SPLIT)
        else:
            splits = _drop_unsplit_classes(dict(zip(unique_images, assign_splits(unique_images), strict=True)))
        file_changes = output_directory.synchronize(_plan_files(splits, selection.class_names, mode))

    excluded_counts = Counter(
        {
            IDENTICAL_COPY: len(selection.images) - len(unique_images),
            UNSPLITTABLE_CLASS: len(unique_images) - len(splits),
        }
    )
    return ExportResult(
        class_counts=count_classes(splits),
        excluded_counts=selection.count_exclusions() + excluded_counts,
        file_changes=file_changes,
        split_counts=Counter(split for split in splits.values() if split != _NO_SPLIT),
    )


def _check_separate_from_sources(selection: Selection, output_path: Path) -> None:
    output_root = output_path.resolve()
    if output_root.is_relative_to(selection.image_directory.resolve()):
        raise UserError(
            f"--out {output_path} is inside the image directory {selection.image_directory}, where ltta label would "
            "take the exported files for new images. Choose an --out outside it."
        )
    # Links may lead from the image directory into the output directory.
    paths = {record.path if record.path.is_symlink() else record.path.parent for record in selection.list_records()}
    for path in sorted(paths):
        if path.resolve().is_relative_to(output_root):
            raise UserError(f"--out {output_path} contains the source {path}. Choose a separate directory.")


def _check_previous_images(selection: Selection, output_directory: OutputDirectory) -> None:
    """Reject a directory with images that would mix with this export, or with the export of other images."""
    previous_fingerprints = output_directory.get_previous_fingerprints()
    image_paths = scan_directory(output_directory.path).image_paths
    for path in image_paths:
        if path.relative_to(output_directory.path).as_posix() not in previous_fingerprints:
            raise UserError(
                f"{path} was not written by ltta export, and would become part of the dataset. "
                "Move it elsewhere, or choose another --out."
            )
    previous_digests = set(map(get_source_digest, previous_fingerprints.values()))
    if image_paths and previous_digests.isdisjoint(record.digest for record in selection.list_records()):
        raise UserError(
            f"--out {output_directory.path} contains an export of other images than those in "
            f"{selection.image_directory}. Delete it, or choose another --out."
        )


def _drop_unsplit_classes(splits: Mapping[LabelledImage, str]) -> dict[LabelledImage, str]:
    """Drop the classes that are in only one split, for which `ImageFolder` would number the splits differently."""
    splits_by_class = defaultdict(set)
    for image, split in splits.items():
        splits_by_class[image.class_name].add(split)
    dropped_names = {class_name for class_name, class_splits in splits_by_class.items() if len(class_splits) == 1}
    if len(dropped_names) == len(splits_by_class):
        raise UserError(
            "No class can be split, because each has one image or only near-duplicates. Export without --validation."
        )
    if dropped_names:
        logger.warning(
            "Classes left out because they have one image or only near-duplicates, and cannot be in both splits: "
            "%d (%s). To keep them, add images or export without --validation.",
            len(dropped_names),
            ", ".join(sorted(dropped_names)[:_MAX_LOGGED_CLASS_NAMES]),
        )
    return {image: split for image, split in splits.items() if image.class_name not in dropped_names}


def _plan_files(
    splits: Mapping[LabelledImage, str], class_names: Sequence[str], mode: TransferMode
) -> dict[str, PlannedFile]:
    images = list(splits)
    output_formats = _select_output_formats(images)
    file_names = assign_file_names(
        [image.record for image in images], [output_format.extension for output_format in output_formats]
    )
    directory_names = assign_directory_names(class_names)
    directory_names = {image.class_name: directory_names[image.class_name] for image in images}
    if SPLIT_NAMES.issuperset(directory_names.values()):
        # `ltta run` would take these classes for splits. It ignores the underscore in a class name.
        directory_names = {class_name: f"{name}_" for class_name, name in directory_names.items()}
    _log_changed_names(directory_names)

    files = {}
    rows = []
    for image, output_format, file_name in zip(images, output_formats, file_names, strict=True):
        split = splits[image]
        name = "/".join(filter(None, (split, directory_names[image.class_name], file_name)))
        files[name] = plan_image_file(image.record, output_format, mode)
        confidence = round(image.confidence, CONFIDENCE_DECIMALS)
        rows.append((name, image.class_name, split, confidence, image.is_reviewed, image.relative_path))
    rows.sort()
    files[_INDEX_FILE_NAME] = PlannedFile(
        fingerprint=compute_fingerprint(rows), sha256=None, write=lambda path: write_table(path, _INDEX_COLUMNS, rows)
    )
    return files


def _select_output_formats(images: Sequence[LabelledImage]) -> list[OutputFormat]:
    output_formats = []
    with create_progress_bar("Checking formats", len(images)) as progress_bar:
        for image in images:
            output_formats.append(select_output_format(image.record.path))
            progress_bar.update()
    if converted_count := sum(output_format.needs_conversion for output_format in output_formats):
        logger.info(f"Images converted to JPEG or PNG, so that ImageFolder reads them: {converted_count:,}.")
    return output_formats


def _log_changed_names(directory_names: Mapping[str, str]) -> None:
    for class_name, directory_name in sorted(directory_names.items()):
        if directory_name != class_name:
            logger.info("The class %r has the directory %r.", class_name, directory_name)
