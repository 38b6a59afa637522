"""The corrections and the audit of a review, each saved to the state's journal before it takes effect."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ltta.errors import UserError
from ltta.labelling.audit_record import AuditRecord
from ltta.labelling.corrections import WITHDRAWN, CorrectionLog
from ltta.labelling.journal import Journal, delete_journal, write_journal


class EditStore:
    """Saves edits in a time that does not depend on the size of the method's state. It is not thread-safe.

    Its attributes are replaced and never modified, so another thread can keep reading an earlier value.

    Args:
        state_path: The state file, whose lock the caller holds. It must contain `corrections`.
        corrections: The user's labels.
        audit: The latest audit.

    Attributes:
        corrections: The user's labels. `learned_labels` is not maintained.
        audit: The latest audit.
    """

    def __init__(self, state_path: Path, corrections: CorrectionLog, audit: AuditRecord | None) -> None:
        self.corrections = corrections
        self.audit = audit
        self._state_path = state_path
        self._unsaved_digests: set[str] = set()
        self._has_unsaved_classes = False

    def get_closed_audit(self) -> AuditRecord | None:
        """Return `audit` as it is after a change of the labels."""
        return None if self.audit is None else replace(self.audit, is_open=False)

    def change_classes(self, corrections: CorrectionLog) -> None:
        """Adopt the corrections for a new class list, and close the audit. `commit` fails until the state is saved."""
        self.corrections = corrections
        self.audit = self.get_closed_audit()
        self._has_unsaved_classes = True

    def commit(self, labels: Mapping[str, str], audit: AuditRecord | None) -> dict[str, str]:
        """Set labels and the audit in one atomic write. If it fails, nothing changes.

        Args:
            labels: The label, or `WITHDRAWN`, by content hash.
            audit: Replaces `audit`.

        Returns:
            The previous label, or `WITHDRAWN`, of each image whose label has changed.

        Raises:
            UserError: If the journal cannot be written, or would refer to classes that the state file lacks.
        """
        if self._has_unsaved_classes:
            raise UserError(
                f"The edit is not saved, because the latest class change could not be written to {self._state_path}. "
                "Make that file writable, for example by freeing disk space, and repeat the edit once it is saved."
            )
        corrections = self.corrections.copy()
        previous_labels = {}
        for digest, name in labels.items():
            previous_name = corrections.labels.get(digest, WITHDRAWN)
            if name != previous_name:
                previous_labels[digest] = previous_name
                corrections.record_edit(digest, name)

        unsaved_digests = self._unsaved_digests | previous_labels.keys()
        write_journal(self._state_path, Journal.from_corrections(corrections, unsaved_digests, audit))
        self.corrections = corrections
        self.audit = audit
        self._unsaved_digests = unsaved_digests
        return previous_labels

    def truncate_journal(self, saved_corrections: CorrectionLog, saved_audit: AuditRecord | None) -> None:
        """Record what has been written to the state file, and delete the journal if it holds nothing else."""
        self._has_unsaved_classes = False
        self._unsaved_digests = {
            digest
            for digest in self._unsaved_digests
            if self.corrections.get_revision(digest) > saved_corrections.get_revision(digest)
        }
        if not self._unsaved_digests and self.audit == saved_audit:
            delete_journal(self._state_path)
