"""The journal of a label state: a small file with the edits that the state file does not contain yet.

Writing a state takes too long to do for every correction of a review. Every reader of a state applies its journal.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ltta.errors import UserError
from ltta.labelling.audit_record import AuditRecord, deserialize_audit, serialize_audit
from ltta.labelling.corrections import WITHDRAWN, CorrectionLog
from ltta.utils.file_io import sync_parent_directory, write_text_atomic
from ltta.utils.formats import StoredFormat

JOURNAL_FORMAT = StoredFormat(version=1, kind="label journal")


@dataclass(frozen=True, kw_only=True)
class Journal:
    """The content of a journal file.

    Attributes:
        edits: The label, or `WITHDRAWN`, and the history of each edited image, by content hash.
        audit: The latest audit, which replaces that of the state file.
    """

    edits: Mapping[str, tuple[str, tuple[str, ...]]]
    audit: AuditRecord | None

    @classmethod
    def from_corrections(cls, corrections: CorrectionLog, digests: Iterable[str], audit: AuditRecord | None) -> Self:
        """Create the journal of the images in `digests`."""
        edits = {
            digest: (corrections.labels.get(digest, WITHDRAWN), corrections.histories[digest]) for digest in digests
        }
        return cls(edits=edits, audit=audit)

    def apply(self, corrections: CorrectionLog) -> None:
        """Add the edits that are newer than those in `corrections`, so that a second call changes nothing."""
        for digest, (class_name, history) in self.edits.items():
            if len(history) > corrections.get_revision(digest):
                corrections.adopt_edits(digest, class_name, history)


def get_journal_path(state_path: Path) -> Path:
    """Return the path of a state file's journal."""
    resolved_path = state_path.resolve()
    return resolved_path.with_name(f"{resolved_path.name}.journal")


def write_journal(state_path: Path, journal: Journal) -> None:
    """Replace the journal of a state file atomically. The caller must hold the state's lock."""
    payload = {"edits": dict(journal.edits), "audit": serialize_audit(journal.audit)}
    write_text_atomic(get_journal_path(state_path), json.dumps(JOURNAL_FORMAT.add_header(payload)))
    sync_parent_directory(state_path)


def read_journal(state_path: Path) -> Journal | None:
    """Return the journal of a state file, or None if it has none.

    Raises:
        UserError: If the journal is corrupt, or was written by a later release.
    """
    path = get_journal_path(state_path)
    try:
        payload = JOURNAL_FORMAT.migrate(json.loads(path.read_bytes()), path)
        edits = {digest: (class_name, tuple(history)) for digest, (class_name, history) in payload["edits"].items()}
        return Journal(edits=edits, audit=deserialize_audit(payload["audit"]))
    except FileNotFoundError:
        return None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"The journal {path} is corrupt. Restore it, or delete it to discard the latest corrections."
        ) from error


def delete_journal(state_path: Path) -> None:
    """Delete the journal of a state file, if it has one. The caller must hold the state's lock."""
    get_journal_path(state_path).unlink(missing_ok=True)
