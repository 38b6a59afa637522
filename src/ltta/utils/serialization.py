"""Saving tensors and plain values, and loading them without executing code."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ltta.errors import UserError, is_out_of_memory_error
from ltta.utils.file_io import atomic_write
from ltta.utils.formats import Payload, StoredFormat

_DOS_DIRECTORY_ATTRIBUTE = 0x10


class CorruptStateError(UserError):
    """A file is corrupt, or is not of the expected format."""

    def __init__(self, path: Path, stored_format: StoredFormat) -> None:
        kind = stored_format.kind or "file of the expected format"
        super().__init__(f"{path} is corrupt, or is not a {kind}. Restore it, or choose another path.")


def save_state(path: Path, stored_format: StoredFormat, payload: Mapping[str, Any]) -> None:
    """Write tensors and plain values atomically, under the header of `stored_format`."""
    # Serialize in memory, because torch's file writer reports a full disk as a RuntimeError.
    buffer = io.BytesIO()
    torch.save(stored_format.add_header(payload), buffer)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def load_state(path: Path, stored_format: StoredFormat) -> Payload:
    """Load a file that `save_state` wrote onto the CPU, migrated to the current version of `stored_format`.

    Raises:
        CorruptStateError: If the file fails its checksums or has another format.
        UserError: If a later release wrote the file.
    """
    # Opening a named pipe would block.
    if path.is_fifo():
        raise UserError(f"{path} is a pipe. Pass the path of a regular file.")
    try:
        _verify_archive(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
        return stored_format.migrate(content, path)
    except UserError, OSError, ImportError:
        raise
    except Exception as error:  # The ZIP reader, the unpickler and the migrations each raise their own types.
        # A caller may discard or overwrite a corrupt file.
        if is_out_of_memory_error(error):
            raise
        raise CorruptStateError(path, stored_format) from error


def _verify_archive(path: Path) -> None:
    """Check the CRC of each member of the archive, which torch writes but does not verify."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            # No CRC covers these fields. torch never compresses, and loads a directory as uninitialized memory.
            if member.compress_type != zipfile.ZIP_STORED or member.external_attr & _DOS_DIRECTORY_ATTRIBUTE:
                raise zipfile.BadZipFile(f"{member.filename} is compressed or is a directory")
        corrupt_member = archive.testzip()
    if corrupt_member is not None:
        raise zipfile.BadZipFile(f"CRC mismatch in {corrupt_member}")
