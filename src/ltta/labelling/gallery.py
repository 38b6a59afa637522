"""The gallery: a self-contained HTML page for reviewing labels."""

import base64
import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from ltta.data.class_names import NONE_LABEL
from ltta.labelling.label_table import LabelRow
from ltta.labelling.result import DirectoryResult
from ltta.labelling.thumbnails import load_or_create_thumbnails
from ltta.utils.file_io import write_text_atomic

# These limits bound the size of the page, which embeds its thumbnails.
_LOW_CONFIDENCE_COUNT = 48
_MIN_SAMPLES_PER_CLASS = 2
_MAX_SAMPLES_PER_CLASS = 16
_MAX_TOTAL_SAMPLES = 600
_MAX_SKIPPED_FILES = 200

_THUMBNAIL_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class _ClassSection:
    """The statistics of one class, and the row indices of the images shown for it."""

    name: str
    image_count: int
    unsure_count: int
    sample_indices: list[int]


def write_gallery(path: Path, result: DirectoryResult, cache_dir: Path) -> None:
    """Write a page with the class counts, the least confident images, a sample of each class and the skipped files.

    Args:
        path: The HTML file to write.
        result: The labels to show.
        cache_dir: The directory of the thumbnail cache.
    """
    sections = _create_class_sections(result)
    low_confidence_indices = _find_low_confidence_indices(result.rows)

    displayed_indices = set(low_confidence_indices)
    for section in sections:
        displayed_indices.update(section.sample_indices)
    displayed_images = {index: result.images[index] for index in sorted(displayed_indices)}
    jpegs = load_or_create_thumbnails(list(displayed_images.values()), _THUMBNAIL_SIZE, cache_dir)
    thumbnails = {
        index: base64.b64encode(jpeg or b"").decode() for index, jpeg in zip(displayed_images, jpegs, strict=True)
    }

    template_text = (files("ltta.labelling") / "gallery.html").read_text()
    page = jinja2.Template(template_text, autoescape=True, trim_blocks=True).render(
        title=result.image_directory.resolve().name,
        rows=result.rows,
        can_reject=result.can_reject,
        none_label=NONE_LABEL,
        sections=sections,
        low_confidence_indices=low_confidence_indices,
        confidence_threshold=result.confidence_threshold,
        thumbnails=thumbnails,
        skipped_files=list(result.skip_reasons.items())[:_MAX_SKIPPED_FILES],
        skipped_count=len(result.skip_reasons),
    )
    write_text_atomic(path, page)


def _create_class_sections(result: DirectoryResult) -> list[_ClassSection]:
    """Return one section per class, and for `NONE_LABEL` if it occurs, largest first.

    Sections beyond `_MAX_TOTAL_SAMPLES` have no samples.
    """
    rows = result.rows
    indices_by_class: dict[str, list[int]] = {name: [] for name in result.class_names}
    for index in sorted(range(len(rows)), key=lambda index: rows[index].label.confidence):
        indices_by_class.setdefault(rows[index].label.name, []).append(index)

    nonempty_class_count = sum(1 for indices in indices_by_class.values() if indices)
    samples_per_class = _MAX_TOTAL_SAMPLES // nonempty_class_count
    samples_per_class = min(max(samples_per_class, _MIN_SAMPLES_PER_CLASS), _MAX_SAMPLES_PER_CLASS)

    sections = []
    names_by_size = sorted(indices_by_class, key=lambda name: len(indices_by_class[name]), reverse=True)
    for rank, name in enumerate(names_by_size):
        indices = indices_by_class[name]
        is_within_limit = rank * samples_per_class < _MAX_TOTAL_SAMPLES
        section = _ClassSection(
            name=name,
            image_count=len(indices),
            unsure_count=sum(rows[index].is_unsure(result.confidence_threshold) for index in indices),
            sample_indices=_sample_evenly(indices, samples_per_class) if is_within_limit else [],
        )
        sections.append(section)
    return sections


def _sample_evenly(indices: list[int], count: int) -> list[int]:
    """Return up to `count` evenly spaced elements, including both ends, so that the sample spans all confidences."""
    if len(indices) <= count:
        return indices
    last_position = len(indices) - 1
    return [indices[step * last_position // (count - 1)] for step in range(count)]


def _find_low_confidence_indices(rows: Sequence[LabelRow]) -> list[int]:
    """Return the row indices of the least confident predictions, in ascending order of confidence."""
    predicted_indices = (index for index, row in enumerate(rows) if not row.is_user_label)
    return heapq.nsmallest(_LOW_CONFIDENCE_COUNT, predicted_indices, key=lambda index: rows[index].label.confidence)
