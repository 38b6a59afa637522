"""Locating, downloading and verifying the files of pretrained models."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import are_progress_bars_disabled, validate_repo_id

from ltta.errors import UserError, is_out_of_memory_error
from ltta.utils.logging import ProgressBar

logger = logging.getLogger(__name__)

OPEN_CLIP_WEIGHTS_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_WEIGHTS_FILE_PATTERNS = (*OPEN_CLIP_WEIGHTS_FILES, "*.safetensors", "*.bin", "*.pt", "*.pth")
_LOCAL_WEIGHTS_HINT = "weights=FILE or --weights FILE"
_SHA256_PATTERN = re.compile("[0-9a-f]{64}")
_HUB_URL_PATTERN = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<repository>[^/]+/[^/?#]+)")
_MAX_REASON_LENGTH = 200


def find_cached_file(repository: str, file_name: str) -> Path | None:
    """Return the path of a file in the local Hugging Face cache, or None if it has not been downloaded."""
    cached_path = huggingface_hub.try_to_load_from_cache(repository, file_name)
    return Path(cached_path) if isinstance(cached_path, str) else None


def download_from_hub(
    repository: str, file_names: Sequence[str], *, description: str = "weights", local_hint: str = _LOCAL_WEIGHTS_HINT
) -> Path:
    """Return the local path of a file in a Hugging Face repository. No request is sent if it is already cached.

    Args:
        repository: Repository ID, such as "timm/vit_small_patch14_dinov2.lvd142m".
        file_names: Alternative file names, in order of preference.
        description: What the file holds, shown in the error message.
        local_hint: The syntax for passing a local copy instead, shown in the error message.

    Raises:
        UserError: If the repository is invalid or unreachable, or contains none of `file_names`.
    """
    _validate_repository_id(repository)
    for file_name in file_names:
        cached_path = find_cached_file(repository, file_name)
        if cached_path is not None:
            return cached_path

    logger.info("Downloading %s/%s from the Hugging Face Hub (once).", repository, file_names[0])
    subject = f"the {description} of {repository}"
    # The default class obeys HF_HUB_DISABLE_PROGRESS_BARS.
    progress_bar_class = None if are_progress_bars_disabled() else ProgressBar
    for file_name in file_names:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, file_name, tqdm_class=progress_bar_class))
        except RemoteEntryNotFoundError:
            continue
        except Exception as error:  # huggingface_hub raises its HTTP library's exceptions as well as its own
            first_line = str(error).strip().partition("\n")[0]
            raise _make_download_error(subject, reason=first_line, local_hint=local_hint) from error
    reason = f"it has no file named {' or '.join(file_names)}"
    raise _make_download_error(subject, reason=reason, local_hint=local_hint)


def find_weights_file(directory: Path) -> Path:
    """Return the weights file in `directory`, preferring open_clip's standard file names.

    Raises:
        UserError: If there is no weights file, or the choice is ambiguous.
    """
    for pattern in _WEIGHTS_FILE_PATTERNS:
        matches = list(directory.glob(pattern))
        if len(matches) > 1:
            raise UserError(
                f"{directory} contains {len(matches)} weights files matching {pattern}. "
                f"Select one with {_LOCAL_WEIGHTS_HINT}."
            )
        if matches:
            return matches[0]
    raise UserError(
        f"{directory} contains no weights file. Add {OPEN_CLIP_WEIGHTS_FILES[0]}, or pass {_LOCAL_WEIGHTS_HINT}."
    )


def verify_hub_checksum(path: Path, actual_sha256: str) -> None:
    """Compare a downloaded file's hash with the expected one. Files outside the Hugging Face cache always pass.

    Raises:
        UserError: If the hashes differ.
    """
    expected_sha256 = _find_hub_sha256(path)
    if expected_sha256 is not None and expected_sha256 != actual_sha256:
        raise UserError(f"The downloaded weights file {path.resolve()} is corrupt. Delete it to download it again.")


@contextmanager
def translate_model_errors(problem: str, remedy: str) -> Iterator[None]:
    """Convert any failure in the block into a `UserError`. Out-of-memory errors propagate unchanged."""
    try:
        yield
    except Exception as error:  # each file format and each kind of mismatch raises a different exception
        if isinstance(error, UserError) or is_out_of_memory_error(error):
            raise
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
        raise UserError(f"{problem} ({reason}). {remedy}") from error


def translate_load_errors(weights_path: Path, model_name: str) -> AbstractContextManager[None]:
    """Return a context that converts any failure to load `weights_path` into a `UserError`."""
    return translate_model_errors(
        f"{weights_path} does not contain weights for {model_name}",
        "Pass a safetensors file or a state dict of that architecture.",
    )


def _find_hub_sha256(path: Path) -> str | None:
    """Return the hash that the Hugging Face cache records for an existing file, or None if there is none.

    A snapshot's file is a symbolic link to `blobs/<SHA-256>`. After a download through Xet, that is in turn a link
    to `blobs/<2 hex digits>/<Xet hash>`, so the links must be followed one at a time.
    """
    while not (path.parent.name == "blobs" and _SHA256_PATTERN.fullmatch(path.name)):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return path.name


def _validate_repository_id(repository: str) -> None:
    try:
        validate_repo_id(repository)
    except HFValidationError as error:
        url_match = _HUB_URL_PATTERN.match(repository)
        expected_form = "OWNER/NAME" if url_match is None else f"{url_match['repository']}, without the URL"
        raise UserError(f"'{repository}' is not a Hugging Face repository ID. Write it as {expected_form}.") from error


def _make_download_error(subject: str, *, reason: str, local_hint: str) -> UserError:
    return UserError(
        f"Cannot download {subject}: {reason.rstrip('.')}. "
        f"Check the name and the network, or pass a local copy as {local_hint}."
    )
