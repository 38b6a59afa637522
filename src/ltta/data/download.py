"""Resumable, checksum-verified downloads, extracted only inside the dataset directory."""

import logging
import shutil
import tarfile
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock

from ltta.data.registry import DownloadSpec
from ltta.errors import UserError
from ltta.utils.hashing import compute_fingerprint, hash_file
from ltta.utils.logging import create_progress_bar

logger = logging.getLogger(__name__)

# The largest benchmark archive holds about 5 GB.
MAX_EXTRACTED_BYTES = 50 * 2**30
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16


class _InvalidArchiveError(Exception):
    """A readable archive is too large or lacks an expected path."""


def is_downloaded(download: DownloadSpec, dataset_directory: Path) -> bool:
    """Return whether every destination of `download` exists in `dataset_directory`."""
    return all((dataset_directory / destination).exists() for destination in download.destinations)


def download_and_extract(download: DownloadSpec, dataset_directory: Path) -> None:
    """Create the destinations of `download` that `dataset_directory` lacks. Existing paths are never replaced.

    An interrupted transfer resumes on the next call. Concurrent calls for one directory run one after another.

    Raises:
        UserError: If the transfer fails, the checksum does not match, or the archive is invalid.
    """
    download_directory = dataset_directory / ".downloads"
    download_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(download_directory / "lock"):
        if is_downloaded(download, dataset_directory):
            return
        download_path = download_directory / compute_fingerprint(download.url)[:16]
        _download_file(download, download_path)
        _verify_checksum(download, download_path)
        if download.save_as:
            download_path.replace(dataset_directory / download.save_as)
        else:
            _extract_and_move(download, download_path, dataset_directory)


def _download_file(download: DownloadSpec, path: Path) -> None:
    """Download to `path`, resuming after the bytes that it already holds."""
    url = download.url
    downloaded_bytes = path.stat().st_size if path.exists() else 0
    # With compression, byte ranges and Content-Length would refer to the compressed stream.
    headers = {"Accept-Encoding": "identity"}
    if downloaded_bytes:
        headers["Range"] = f"bytes={downloaded_bytes}-"

    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return  # No bytes remain: the file is already complete.
            response.raise_for_status()
            if "text/html" in response.headers.get("Content-Type", ""):
                raise UserError(f"{url} returned a web page instead of the file. Download it in a browser.")
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                downloaded_bytes = 0  # The response holds the whole file.
            _write_response(response, path, offset=downloaded_bytes, title=download.file_name)
    except requests.RequestException as error:
        reason = "the connection failed" if error.response is None else f"HTTP {error.response.status_code}"
        raise UserError(f"Cannot download {url}: {reason}. Run the command again to resume.") from error


def _write_response(response: requests.Response, path: Path, *, offset: int, title: str) -> None:
    """Write the response body after the first `offset` bytes of `path`, with a progress bar."""
    content_length = response.headers.get("Content-Length")
    total_bytes = None if content_length is None else offset + int(content_length)
    with (
        create_progress_bar(title, total_bytes, "B", initial=offset, unit_scale=True) as progress_bar,
        path.open("ab" if offset else "wb") as file,
    ):
        for chunk in response.iter_content(_CHUNK_BYTES):
            file.write(chunk)
            progress_bar.update(len(chunk))


def _verify_checksum(download: DownloadSpec, path: Path) -> None:
    """Delete `path` and raise `UserError` if it does not match the checksum of `download`."""
    if not download.checksum:
        return
    algorithm, expected_digest = download.checksum.split(":")
    if hash_file(path, algorithm) != expected_digest:
        path.unlink()
        raise UserError(
            f"The file from {download.url} does not match the checksum {download.checksum} and was deleted. Try again."
        )


def _extract_and_move(download: DownloadSpec, archive_path: Path, dataset_directory: Path) -> None:
    """Extract to a staging directory and then rename, so that a destination that exists is always complete."""
    logger.info("Extracting %s", download.file_name)
    staging_directory = archive_path.with_suffix(".unpacked")
    shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        _extract_archive(archive_path, staging_directory)
        if download.inner_archive:
            _extract_archive(staging_directory / download.inner_archive, staging_directory)
        _move_extracted_paths(download, staging_directory / download.archive_root, dataset_directory)
    except (_InvalidArchiveError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive_path.unlink()
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot extract {download.url} ({reason}), so it was deleted. Try again, or download it manually."
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    archive_path.unlink()


def _extract_archive(archive_path: Path, output_directory: Path) -> None:
    if tarfile.is_tarfile(archive_path):
        with tarfile.open(archive_path) as tar_file:
            _check_extracted_size(sum(member.size for member in tar_file))
            tar_file.extractall(output_directory, filter="data")
    else:
        with zipfile.ZipFile(archive_path) as zip_file:
            _check_extracted_size(sum(member.file_size for member in zip_file.infolist()))
            zip_file.extractall(output_directory)


def _check_extracted_size(byte_count: int) -> None:
    if byte_count > MAX_EXTRACTED_BYTES:
        raise _InvalidArchiveError(f"it holds more than {MAX_EXTRACTED_BYTES // 2**30} GB")


def _move_extracted_paths(download: DownloadSpec, staging_directory: Path, dataset_directory: Path) -> None:
    for source in download.unpack:
        if not (staging_directory / source).exists():
            raise _InvalidArchiveError(f"it does not contain {source}")
    for source, destination in download.unpack.items():
        if not (dataset_directory / destination).exists():
            (staging_directory / source).replace(dataset_directory / destination)
