"""Decoding a user's text file, and comparing Unicode text."""

import logging
import unicodedata
from pathlib import Path

lazy import chardet

from ltta.errors import UserError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 200 * 2**20
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# The code pages in which Excel and Notepad save. Every further candidate makes short files less certain.
_WINDOWS_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5"),
)
# A few Spanish or Italian words score about equally as Windows-1252 and as Windows-1250, which is the rarer one.
_PRIORS: dict[str | None, float] = {"cp1250": 0.5}
_MAX_EXCERPT_LENGTH = 60


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, the normal form in which names and paths are compared."""
    return unicodedata.normalize("NFC", text)


def format_excerpt(text: str) -> str:
    """Quote the start of `text` for a message."""
    return repr(text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[:_MAX_EXCERPT_LENGTH]}...")


def read_file_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Read a user's file, which may be a pipe.

    Raises:
        UserError: If the file is unreadable or larger than `max_bytes`.
    """
    try:
        check_file_size(path, path.stat().st_size, max_bytes)
        with path.open("rb") as file:
            content = file.read() if path.is_file() else file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # The size of a pipe is known only after reading.
    check_file_size(path, len(content), max_bytes)
    return content


def check_file_size(path: Path, byte_count: int, max_bytes: int) -> None:
    """Raise `UserError` if `byte_count`, the size of the content of `path`, exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise UserError(f"{path} is larger than {max_bytes >> 20:,} MB, the limit for this input. Check the path.")


def read_text_file(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Decode a user's text file. An encoding other than Unicode is a statistical guess, so it is logged.

    Raises:
        UserError: If the file is unreadable, larger than `max_bytes` or not text.
    """
    content = read_file_bytes(path, max_bytes)
    candidates = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=max_bytes,
        include_encodings=_UNICODE_ENCODINGS + _WINDOWS_CODE_PAGES,
        compat_names=False,
    )
    encoding = max(candidates, key=lambda match: match["confidence"] * _PRIORS.get(match["encoding"], 1))["encoding"]
    message = f"{path} is not a readable text file. Save it as CSV in UTF-8, or as .xlsx."
    if encoding is None:
        raise UserError(message)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise UserError(message) from error
    if "\0" in text:
        raise UserError(message)
    if encoding not in _UNICODE_ENCODINGS:
        _log_encoding(path, encoding, text)
    return text


def _log_encoding(path: Path, encoding: str, text: str) -> None:
    """Name the encoding, and quote the first line that depends on it."""
    for line_number, line in enumerate(text.splitlines(), start=1):
        if not line.isascii():
            logger.warning(
                f"{path} is not UTF-8 and was decoded as {encoding.replace('cp125', 'Windows-125')}: "
                f"line {line_number} reads {format_excerpt(line)}. If that is wrong, save the file as UTF-8."
            )
            return
