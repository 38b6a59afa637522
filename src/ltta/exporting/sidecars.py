"""The format `xmp`: each image's class as a keyword in its sidecar."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from ltta.exporting.embedded_metadata import read_embedded_metadata
from ltta.exporting.output_directory import PlannedFile, open_output_directory, write_bytes_atomic
from ltta.exporting.result import ExportResult, FileChanges
from ltta.exporting.selection import UNLABELLED, Selection, count_classes
from ltta.exporting.text import convert_to_xml_text, fold_text
from ltta.exporting.xmp import MalformedXmpError, XmpDocument
from ltta.utils.file_io import remove_temporary_files
from ltta.utils.logging import create_progress_bar

logger = logging.getLogger(__name__)

type SidecarNaming = Literal["auto", "digikam", "lightroom"]

FAILED_SIDECAR = "with a sidecar that could not be updated"
_EXTENSION = ".xmp"


class _Sidecar(NamedTuple):
    """A sidecar to create or update.

    Attributes:
        path: Its path beside the image.
        image_path: The image.
        keyword: The keyword that it must have, or None to only remove that of an earlier export.
        source_path: The sidecar that its other content comes from, or None to use the image's embedded metadata.
    """

    path: Path
    image_path: Path
    keyword: str | None
    source_path: Path | None


def write_sidecars(selection: Selection, output_path: Path, *, naming: SidecarNaming) -> ExportResult:
    """Give each selected image its class as a keyword, and remove earlier exported keywords from the excluded ones.

    Args:
        selection: The images.
        output_path: The image directory, to update the sidecars in place, or another directory, to write updated copies
            under the same relative paths.
        naming: Whose name a new sidecar gets. "auto" is digiKam's, and only for an image without a sidecar.

    Raises:
        UserError: If a file cannot be written, or if another output directory has files of the user's in its way.
    """
    image_directory = selection.image_directory
    sidecars = _plan_sidecars(selection, naming)
    failures: dict[Path, str] = {}
    if output_path.exists() and output_path.samefile(image_directory):
        file_changes = _update_source_sidecars(sidecars, failures)
    else:
        with open_output_directory(output_path, "xmp") as output_directory:
            files = {
                sidecar.path.relative_to(image_directory).as_posix(): PlannedFile.from_bytes(content)
                for sidecar, content, _ in _render_sidecars(sidecars, failures)
            }
            file_changes = output_directory.synchronize(files)

    failed_image_paths = {sidecar.image_path for sidecar in sidecars if sidecar.path in failures}
    exported_images = [image for image in selection.images if image.record.path not in failed_image_paths]
    excluded_counts = selection.count_exclusions()
    excluded_counts[FAILED_SIDECAR] = len(selection.images) - len(exported_images)
    return ExportResult(
        class_counts=count_classes(exported_images),
        excluded_counts=+excluded_counts,
        file_changes=file_changes,
        failures={path.relative_to(image_directory).as_posix(): reason for path, reason in failures.items()},
    )


def _plan_sidecars(selection: Selection, naming: SidecarNaming) -> list[_Sidecar]:
    keywords: dict[Path, str | None] = {
        image.record.path: convert_to_xml_text(image.class_name) for image in selection.images
    }
    # A file without a label may only have been retouched, so it keeps its keyword.
    keywords |= {record.path: None for record, reason in selection.exclusion_reasons.items() if reason != UNLABELLED}

    keywords_by_stem: dict[tuple[Path, str], dict[Path, str | None]] = defaultdict(dict)
    for image_path, keyword in keywords.items():
        keywords_by_stem[image_path.parent, fold_text(image_path.stem)][image_path] = keyword

    list_sidecars = cache(_list_sidecars)
    image_paths = {record.path for record in selection.list_records()}
    sidecars: dict[Path, _Sidecar] = {}
    ambiguous_paths = []
    for stem_keywords in keywords_by_stem.values():
        has_different_keywords = len(set(stem_keywords.values())) > 1
        for image_path, keyword in stem_keywords.items():
            existing_paths = list_sidecars(image_path.parent)
            # Lightroom's name for the sidecar of `a.heic.jpg` is digiKam's for that of `a.heic`.
            is_name_taken = image_path.with_name(image_path.stem) in image_paths
            is_ambiguous = has_different_keywords or is_name_taken
            if is_ambiguous and keyword is not None:
                ambiguous_paths.append(image_path)
            for sidecar in _plan_image_sidecars(
                image_path,
                keyword,
                naming=naming,
                is_ambiguous=is_ambiguous,
                digikam_path=existing_paths.get(image_path.name),
                lightroom_path=None if is_name_taken else existing_paths.get(image_path.stem),
            ):
                sidecars.setdefault(sidecar.path, sidecar)
    if ambiguous_paths and naming == "lightroom":
        logger.warning(
            f"Images whose Lightroom sidecar would also be another image's: {len(ambiguous_paths):,} "
            f"(first: {ambiguous_paths[0]}). Their sidecars have digiKam's names. To use Lightroom's, rename them."
        )
    return list(sidecars.values())


def _plan_image_sidecars(
    image_path: Path,
    keyword: str | None,
    *,
    naming: SidecarNaming,
    is_ambiguous: bool,
    digikam_path: Path | None,
    lightroom_path: Path | None,
) -> Iterator[_Sidecar]:
    """Yield a new sidecar for an image if it needs one, and its existing sidecars.

    Args:
        image_path: The image.
        keyword: Its keyword, if it is selected.
        naming: See `write_sidecars`.
        is_ambiguous: Whether the sidecar with Lightroom's name is also another image's, and must not get the keyword.
        digikam_path: Its existing sidecar with digiKam's name, if any.
        lightroom_path: Its existing sidecar with Lightroom's name, if any.
    """
    uses_lightroom_name = not is_ambiguous and (naming == "lightroom" or (naming == "auto" and bool(lightroom_path)))
    if keyword is not None and uses_lightroom_name and lightroom_path is None:
        yield _Sidecar(image_path.with_suffix(_EXTENSION), image_path, keyword, source_path=digikam_path)
    if keyword is not None and not uses_lightroom_name and digikam_path is None:
        new_path = image_path.with_name(image_path.name + _EXTENSION)
        yield _Sidecar(new_path, image_path, keyword, source_path=lightroom_path)

    if digikam_path is not None:
        yield _Sidecar(digikam_path, image_path, keyword, source_path=digikam_path)
    if lightroom_path is not None:
        yield _Sidecar(lightroom_path, image_path, None if is_ambiguous else keyword, source_path=lightroom_path)


def _list_sidecars(directory: Path) -> dict[str, Path]:
    """Return the sidecars in `directory` by their name without the extension, which may be in any letter case."""
    return {path.stem: path for path in sorted(directory.glob(f"*{_EXTENSION}", case_sensitive=False))}


def _render_sidecars(sidecars: list[_Sidecar], failures: dict[Path, str]) -> Iterator[tuple[_Sidecar, bytes, bool]]:
    """Yield each sidecar that has or had a keyword, with its content and whether that differs from the file's.

    The reason for each sidecar that cannot be read is added to `failures`.
    """
    with create_progress_bar("Updating sidecars", len(sidecars), "file") as progress_bar:
        for sidecar in sidecars:
            progress_bar.update()
            try:
                document = _load_document(sidecar)
            except (MalformedXmpError, OSError) as error:
                reason = error.strerror.lower() if isinstance(error, OSError) and error.strerror else str(error)
                is_own_source = sidecar.source_path in (None, sidecar.path)
                failures[sidecar.path] = reason if is_own_source else "the image's other sidecar is unreadable"
                continue
            is_changed = document.set_exported_keyword(sidecar.keyword) or sidecar.source_path != sidecar.path
            if is_changed or sidecar.keyword is not None:
                yield sidecar, document.serialize(), is_changed


def _load_document(sidecar: _Sidecar) -> XmpDocument:
    if sidecar.source_path is None:
        # The name of a new sidecar may be too long, which this reports before anything is written.
        with suppress(FileNotFoundError):
            sidecar.path.lstat()
        return read_embedded_metadata(sidecar.image_path)
    if not sidecar.source_path.is_file():
        raise MalformedXmpError("it is not a regular file")
    content = sidecar.source_path.read_bytes()
    return XmpDocument(content) if sidecar.source_path == sidecar.path else XmpDocument.from_template(content)


def _update_source_sidecars(sidecars: list[_Sidecar], failures: dict[Path, str]) -> FileChanges:
    remove_temporary_files(*(sidecar.path for sidecar in sidecars))
    written_count = unchanged_count = 0
    for sidecar, content, is_changed in _render_sidecars(sidecars, failures):
        if not is_changed:
            unchanged_count += 1
        elif sidecar.source_path == sidecar.path and not os.access(sidecar.path, os.W_OK):
            failures[sidecar.path] = "it is read-only"
        else:
            write_bytes_atomic(sidecar.path, content)
            written_count += 1
    return FileChanges(written_count=written_count, unchanged_count=unchanged_count, removed_count=0)
