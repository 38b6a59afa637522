"""The Python API for exporting labels."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import TypeAliasType, get_args

from ltta.cache.file_hashes import hash_image_files
from ltta.data.class_names import normalize_class_name
from ltta.data.image_io import ImageReadError, ImageRecord
from ltta.errors import UserError, make_unknown_name_error
from ltta.exporting.directories import write_directories
from ltta.exporting.image_files import TransferMode
from ltta.exporting.label_studio import write_label_studio
from ltta.exporting.result import ExportResult
from ltta.exporting.selection import UNLABELLED, LabelledImage, SelectionCriteria, select_images
from ltta.exporting.sidecars import SidecarNaming, write_sidecars
from ltta.exporting.table_edits import check_no_unread_edits
from ltta.labelling.arguments import convert_path, convert_paths, convert_string
from ltta.labelling.config import create_runtime_settings
from ltta.labelling.label import Label
from ltta.labelling.state import load_label_state
from ltta.utils.logging import show_progress_bars
from ltta.utils.paths import StrPath
lazy from ltta.exporting.inference import load_embeddings, predict_labels
lazy from ltta.exporting.split import split_images
lazy from ltta.labelling.inputs import list_images
lazy from ltta.labelling.session import LabellingSession

logger = logging.getLogger(__name__)


class Exporter:
    """Exports the labels that a state has for the images in a directory. Neither of them is modified.

    The directory and the state are read once, by the constructor.

    Example:
        >>> exporter = Exporter("photos", "photos.state", min_confidence=0.8)
        >>> exporter.write_directories("dataset", validation=0.2).class_counts
        Counter({'cat': 310, 'dog': 42})

    Args:
        image_directory: The directory to search recursively for images. They are matched by content.
        state: A file written by `ltta label --state` or by `Labeller.save`.
        min_confidence: Predictions with a lower confidence are excluded.
        reviewed_only: Whether to export only the images that have a correction or confirmation.
        none_class: The class to export the images labelled `(none)` as. By default they are excluded.
        predict_missing: Whether to predict the labels that the state lacks, instead of excluding those images.
        tables: The label tables to check for edits that are not in the state. By default, those in the working
            directory and beside the state.
        ignore_table_edits: Whether to skip that check.
        method: As in `Labeller.load`.
        config_directories: As in `Labeller.load`.
        precision: As in `Labeller`. Only a split and `predict_missing` use the encoders.
        device: As in `Labeller`.
        cache_dir: As in `Labeller`.
        progress: As in `Labeller`.

    Raises:
        UserError: If an argument is invalid, if the state has no label for any image, or if a table has unread edits.
    """

    def __init__(
        self,
        image_directory: StrPath,
        state: StrPath,
        *,
        min_confidence: float = 0,
        reviewed_only: bool = False,
        none_class: str | None = None,
        predict_missing: bool = False,
        tables: StrPath | Iterable[StrPath] = (),
        ignore_table_edits: bool = False,
        method: type | None = None,
        config_directories: StrPath | Iterable[StrPath] = (),
        precision: str = "auto",
        device: str = "auto",
        cache_dir: StrPath | None = None,
        progress: bool | None = None,
    ) -> None:
        criteria = _create_criteria(min_confidence, reviewed_only, none_class)
        directory = convert_path(image_directory, "image_directory")
        state_path = convert_path(state, "state")
        image_paths = list_images(directory)
        self._progress = progress
        self._runtime = create_runtime_settings(precision=precision, device=device, cache_dir=cache_dir)
        self._state = load_label_state(state_path, convert_paths(config_directories, "config_directories"), method)
        config = self._state.config

        with show_progress_bars(progress):
            records = hash_image_files(image_paths, self._runtime.cache_dir, on_error=_log_read_error)
            if not ignore_table_edits:
                check_no_unread_edits(
                    convert_paths(tables, "tables"),
                    state=self._state,
                    state_path=state_path,
                    image_directory=directory,
                    records=records,
                    cache_dir=self._runtime.cache_dir,
                )
            self._selection = select_images(
                records,
                image_directory=directory,
                class_names=config.class_names,
                predictions=self._collect_predictions(records, predict_missing=predict_missing),
                user_labels=self._state.corrections.get_active_labels(config.label_names),
                criteria=criteria,
            )
        self._check_labels_current(state_path)

    def write_directories(
        self, output_directory: StrPath, *, mode: TransferMode = "copy", validation: float | None = None, seed: int = 0
    ) -> ExportResult:
        """Write one directory per class, replacing an earlier export in `output_directory`.

        Args:
            output_directory: A directory outside the image directory.
            mode: "copy", "symlink" or "hardlink".
            validation: The fraction of each class to put under `val`, and the rest under `train`. Near-duplicates stay
                together, and a class that cannot be in both is excluded. By default there is no split.
            seed: Selects the split.

        Raises:
            UserError: If an argument is invalid, if no image is left to export, or if a file of the user's would be
                lost or would join the dataset.
        """
        _check_choice(mode, TransferMode, "mode")
        assign_splits = None
        if validation is not None:
            if not isinstance(validation, Real) or not 0 < validation < 1:
                raise UserError(f"validation must be a fraction between 0 and 1, such as 0.2, got {validation!r}.")
            if not isinstance(seed, int):
                raise UserError(f"seed must be an integer, got {seed!r}.")
            assign_splits = partial(self._assign_splits, validation_fraction=float(validation), seed=seed)
        output_path = convert_path(output_directory, "output_directory")
        with show_progress_bars(self._progress):
            return write_directories(self._selection, output_path, mode=mode, assign_splits=assign_splits)

    def write_xmp(self, output_directory: StrPath, *, sidecar_names: SidecarNaming = "auto") -> ExportResult:
        """Add each image's class to the keywords of its XMP sidecars, replacing the keyword of an earlier export.

        A sidecar that is malformed or read-only is left as it is, and listed in the result's `failures`.

        Args:
            output_directory: The image directory, to update its sidecars in place, or another directory for copies.
            sidecar_names: "digikam" for `a.jpg.xmp`, "lightroom" for `a.xmp`, or "auto" for those that exist and
                otherwise digiKam's.

        Raises:
            UserError: If an argument is invalid, or if a file cannot be written.
        """
        _check_choice(sidecar_names, SidecarNaming, "sidecar_names")
        output_path = convert_path(output_directory, "output_directory")
        with show_progress_bars(self._progress):
            return write_sidecars(self._selection, output_path, naming=sidecar_names)

    def write_label_studio(self, output_directory: StrPath, *, url_prefix: str | None = None) -> ExportResult:
        """Write `tasks.json` and `labeling_config.xml`, to import into Label Studio.

        Args:
            output_directory: The directory of both files.
            url_prefix: The URL of the image directory. By default, Label Studio serves the images as local files, with
                the parent of the image directory as its document root.

        Raises:
            UserError: If no image is left to export, or if a file cannot be written or is the user's.
        """
        prefix = None if url_prefix is None else convert_string(url_prefix, "url_prefix")
        output_path = convert_path(output_directory, "output_directory")
        with show_progress_bars(self._progress):
            return write_label_studio(self._selection, output_path, url_prefix=prefix)

    @cached_property
    def _session(self) -> LabellingSession:
        return LabellingSession.from_state(self._state, self._runtime)

    def _collect_predictions(
        self, records: Sequence[ImageRecord], *, predict_missing: bool
    ) -> Mapping[str, Label | None]:
        predictions = self._state.predicted_labels
        missing_records = [record for record in records if predictions.get(record.digest) is None]
        if predict_missing and missing_records:
            return {**predictions, **predict_labels(self._session, missing_records)}
        return predictions

    def _check_labels_current(self, state_path: Path) -> None:
        """Warn about missing and outdated labels, and raise `UserError` if all are missing."""
        selection = self._selection
        paths = [record.path for record, reason in selection.exclusion_reasons.items() if reason == UNLABELLED]
        remedy = "Run ltta label with this directory and state, or pass --predict-missing."
        if len(paths) == len(selection.list_records()):
            raise UserError(f"{state_path} has no label for any image in {selection.image_directory}. {remedy}")
        if paths:
            logger.warning(
                f"Images that are new, changed or unreadable, and have no label in {state_path}: {len(paths):,} "
                f"(first: {paths[0]}). {remedy} An unreadable image stays without a label."
            )
        if self._state.has_outdated_predictions:
            logger.warning(f"The predictions in {state_path} precede its latest corrections. Rerun ltta label.")

    def _assign_splits(self, images: Sequence[LabelledImage], *, validation_fraction: float, seed: int) -> list[str]:
        embeddings, num_encoders = load_embeddings(self._session, [image.record for image in images])
        return split_images(
            images, embeddings, num_encoders=num_encoders, validation_fraction=validation_fraction, seed=seed
        )


def _create_criteria(min_confidence: float, reviewed_only: bool, none_class: str | None) -> SelectionCriteria:
    if not isinstance(min_confidence, Real) or not 0 <= min_confidence <= 1:
        raise UserError(f"min_confidence must be a number from 0 to 1, got {min_confidence!r}.")
    if none_class is not None and not normalize_class_name(convert_string(none_class, "none_class")):
        raise UserError(f"none_class must be a class name such as 'other', got {none_class!r}.")
    return SelectionCriteria(min_confidence=float(min_confidence), reviewed_only=reviewed_only, none_class=none_class)


def _check_choice(value: object, literal_alias: TypeAliasType, parameter_name: str) -> None:
    choices = get_args(literal_alias.__value__)
    if value not in choices:
        raise make_unknown_name_error(parameter_name, str(value), choices)


def _log_read_error(error: ImageReadError) -> None:
    logger.warning("Skipped %s: %s.", error.path, error.reason)
