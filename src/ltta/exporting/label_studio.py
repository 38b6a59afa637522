"""The format `label-studio`: tasks with predictions and annotations, and the labeling config that they refer to."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from lxml import etree

from ltta.exporting.output_directory import PlannedFile, open_output_directory
from ltta.exporting.result import ExportResult
from ltta.exporting.selection import LabelledImage, Selection, count_classes
from ltta.exporting.text import convert_to_xml_text
from ltta.labelling.label_table import CONFIDENCE_DECIMALS

logger = logging.getLogger(__name__)

TASKS_FILE_NAME = "tasks.json"
CONFIG_FILE_NAME = "labeling_config.xml"
_LOCAL_FILES_URL = "/data/local-files/?d="
_IMAGE_TAG_NAME = "image"
_CHOICES_TAG_NAME = "choice"
_MODEL_VERSION = "ltta"
# With more classes, the config has a searchable drop-down list instead of one button per class.
_MAX_INLINE_CLASSES = 20
_NON_BROWSER_EXTENSIONS = (".heic", ".heif", ".hif", ".tif", ".tiff", ".pbm", ".pgm", ".pnm", ".ppm")


def write_label_studio(selection: Selection, output_path: Path, *, url_prefix: str | None) -> ExportResult:
    """Write one task per selected image, and a labeling config with all classes.

    Args:
        selection: The images.
        output_path: The output directory.
        url_prefix: The URL of the image directory. If None, Label Studio serves it as local files, with its parent as
            the document root.

    Raises:
        UserError: If no image is left to export, or if a file cannot be written or is the user's.
    """
    selection.check_not_empty()
    if url_prefix is None:
        url_prefix = _LOCAL_FILES_URL + _quote_path(selection.image_directory.resolve().name)
    if not url_prefix.endswith(("/", "=")):
        url_prefix += "/"

    task_lines = ",\n".join(json.dumps(_create_task(image, url_prefix)) for image in selection.images)
    files = {
        TASKS_FILE_NAME: PlannedFile.from_bytes(f"[\n{task_lines}\n]\n".encode()),
        CONFIG_FILE_NAME: PlannedFile.from_bytes(_create_labeling_config(selection.class_names)),
    }
    with open_output_directory(output_path, "label-studio") as output_directory:
        file_changes = output_directory.synchronize(files)
    _warn_about_formats(selection.images)
    return ExportResult(
        class_counts=count_classes(selection.images),
        excluded_counts=selection.count_exclusions(),
        file_changes=file_changes,
    )


def _create_task(image: LabelledImage, url_prefix: str) -> dict[str, object]:
    """Return a task with an annotation if the image is reviewed, and otherwise with a prediction."""
    data = {_IMAGE_TAG_NAME: url_prefix + _quote_path(image.relative_path), "path": image.relative_path}
    region = {
        "from_name": _CHOICES_TAG_NAME,
        "to_name": _IMAGE_TAG_NAME,
        "type": "choices",
        "value": {"choices": [convert_to_xml_text(image.class_name)]},
    }
    if image.is_reviewed:
        return {"data": data, "annotations": [{"result": [region]}]}
    score = round(image.confidence, CONFIDENCE_DECIMALS)
    return {"data": data, "predictions": [{"model_version": _MODEL_VERSION, "score": score, "result": [region]}]}


def _create_labeling_config(class_names: Sequence[str]) -> bytes:
    view = etree.Element("View")
    etree.SubElement(view, "Image", name=_IMAGE_TAG_NAME, value=f"${_IMAGE_TAG_NAME}")
    layout = "inline" if len(class_names) <= _MAX_INLINE_CLASSES else "select"
    choices = etree.SubElement(
        view, "Choices", name=_CHOICES_TAG_NAME, toName=_IMAGE_TAG_NAME, choice="single", layout=layout
    )
    for class_name in map(convert_to_xml_text, class_names):
        # Label Studio takes "$" in a value for a variable. An alias is literal, and replaces the value in results.
        choice = etree.SubElement(choices, "Choice", value=class_name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"))
        if "$" in class_name:
            choice.set("alias", class_name)
    return etree.tostring(view, encoding="utf-8", pretty_print=True)


def _quote_path(path: str) -> str:
    return quote(os.fsencode(path))


def _warn_about_formats(images: Sequence[LabelledImage]) -> None:
    paths = [image.relative_path for image in images if image.relative_path.lower().endswith(_NON_BROWSER_EXTENSIONS)]
    if paths:
        logger.warning(f"Images in a format that most browsers cannot show: {len(paths):,} (first: {paths[0]}).")
