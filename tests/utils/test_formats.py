import pytest
import torch

from ltta.errors import UserError
from ltta.utils.formats import StoredFormat
from ltta.utils.serialization import CorruptStateError, load_state, save_state

COUNTER_FORMAT = StoredFormat(
    version=3,
    kind="counter",
    migrations={1: lambda payload: {"count": payload["n"]}, 2: lambda payload: {**payload, "step": 1}},
)


@pytest.mark.parametrize(
    "content", [{"format": 1, "n": 5}, {"format": 2, "count": 5}, {"format": 3, "count": 5, "step": 1}]
)
def test_migrate_applies_each_later_migration(content):
    assert COUNTER_FORMAT.migrate({"kind": "counter", **content}, "file") == {"count": 5, "step": 1}


def test_migrate_rejects_later_version():
    with pytest.raises(UserError, match="format=4, from a later release"):
        COUNTER_FORMAT.migrate({"kind": "counter", "format": 4}, "file")


def test_save_and_load_state_round_trip(tmp_path):
    save_state(tmp_path / "state", COUNTER_FORMAT, {"count": torch.tensor(5), "step": 2})

    assert load_state(tmp_path / "state", COUNTER_FORMAT) == {"count": 5, "step": 2}


@pytest.mark.parametrize(
    "content", [[], {"kind": "other", "format": 1}, {"kind": "counter"}, {"kind": "counter", "format": 1}]
)
def test_load_state_rejects_foreign_content(content, tmp_path):
    torch.save(content, tmp_path / "state")

    with pytest.raises(CorruptStateError):
        load_state(tmp_path / "state", COUNTER_FORMAT)
