"""Versioning and migration of stored files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ltta.errors import UserError

type Payload = dict[str, Any]
"""The content of a stored file, as plain values and tensors."""


@dataclass(frozen=True)
class StoredFormat:
    """The header and the migrations of one type of file.

    To change a format, increment `version`, add the migration from the previous version, and add a fixture.

    Attributes:
        version: The version that this release writes.
        kind: Stored under the key "kind", for files that their name or location does not identify.
        migrations: Maps each earlier version to a function that converts its payload to the next version's.
    """

    version: int
    kind: str | None = None
    migrations: Mapping[int, Callable[[Payload], Payload]] = field(default_factory=dict)

    def add_header(self, payload: Mapping[str, Any]) -> Payload:
        """Return `payload` with the keys "kind" and "format" in front."""
        if self.kind is None:
            return {"format": self.version, **payload}
        return {"kind": self.kind, "format": self.version, **payload}

    def migrate(self, content: object, source: object) -> Payload:
        """Check the header of a parsed file, and convert the file to the current version.

        Args:
            content: The parsed file.
            source: The file's path, for error messages.

        Returns:
            The payload, without the header.

        Raises:
            ValueError: If `content` does not have this format's header.
            UserError: If a later release wrote the file.
        """
        if not isinstance(content, dict) or content.get("kind") != self.kind:
            raise ValueError(f"{source} is not a file of kind {self.kind!r}")
        stored_version = content.get("format")
        if not isinstance(stored_version, int) or stored_version < 1:
            raise ValueError(f"{source} has format={stored_version!r}")
        if stored_version > self.version:
            raise UserError(
                f"{source} has format={stored_version}, from a later release of ltta; this one reads up to "
                f"format={self.version}. Upgrade ltta."
            )

        payload = {key: value for key, value in content.items() if key not in ("kind", "format")}
        for version in range(stored_version, self.version):
            payload = self.migrations[version](payload)
        return payload
