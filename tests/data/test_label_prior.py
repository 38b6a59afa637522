import json

import pytest

from ltta.data.label_prior import load_prior
from ltta.errors import UserError

from helpers.files import REPOSITORY_ROOT

STORED_PRIOR_PATH = REPOSITORY_ROOT / "tests/fixtures/formats/v1/single_files/prior.json"


def test_save_reproduces_stored_file(tmp_path):
    load_prior(STORED_PRIOR_PATH).save(tmp_path / "prior.json")

    assert (tmp_path / "prior.json").read_text() == STORED_PRIOR_PATH.read_text()


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"kind": "checkpoint"}, "not a prior"),
        ({"log_prior": [0.0]}, "corrupt"),
        ({"temperature": 0}, "corrupt"),
        ({"format": 2}, "later release"),
    ],
)
def test_load_prior_rejects_invalid_file(overrides, expected_message, tmp_path):
    content = json.loads(STORED_PRIOR_PATH.read_text()) | overrides
    (tmp_path / "prior.json").write_text(json.dumps(content))

    with pytest.raises(UserError, match=expected_message):
        load_prior(tmp_path / "prior.json")
