"""The stored format of a method's state, which checkpoints and label states embed."""

from functools import partial

from ltta.utils.formats import Payload, StoredFormat
lazy from ltta.methods.base import Method
lazy from ltta.methods.migrations import migrate_state_dict_v1

FORMAT_VERSION = 2


def serialize_method_state(method: Method) -> Payload:
    """Return the method's `state_dict()` with a format version. The tensors are not copied."""
    return _create_format(method).add_header({"state_dict": method.state_dict()})


def restore_method_state(method: Method, payload: Payload) -> None:
    """Load what `serialize_method_state` of this or an earlier release returned.

    Args:
        method: Built for the same task, and with the same options, as the method that was saved.
        payload: Has the keys "format" and "state_dict". It is not modified.

    Raises:
        ValueError: If `payload` has no valid format version.
        UserError: If a later release wrote `payload`.
        RuntimeError: If the keys or shapes of the state do not match `method`.
    """
    migrated_payload = _create_format(method).migrate(payload, source=f"The state of {type(method).__name__}")
    method.load_state_dict(migrated_payload["state_dict"])


def _create_format(method: Method) -> StoredFormat:
    # The keys of a state dict depend on the method's module tree, so the migrations need the instance.
    return StoredFormat(version=FORMAT_VERSION, migrations={1: partial(_migrate_v1, method)})


def _migrate_v1(method: Method, payload: Payload) -> Payload:
    return {"state_dict": migrate_state_dict_v1(method, payload["state_dict"])}
