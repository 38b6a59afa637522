import pytest

from ltta.errors import UserError
from ltta.settings.validators import (
    parse_kind_and_level,
    validate_auxiliary_encoder,
    validate_backbone,
    validate_corruption,
    validate_order,
    validate_templates,
)


@pytest.mark.parametrize(("value", "expected"), [("shift:0.5", ("shift", "0.5")), ("by_class", ("by_class", ""))])
def test_parse_kind_and_level_splits_at_colon(value, expected):
    assert parse_kind_and_level(value) == expected


@pytest.mark.parametrize(
    ("validate", "value", "expected"),
    [
        (validate_order, "shuffled", "shuffled"),
        (validate_order, "shift:0.50", "shift:0.5"),
        (validate_order, "dirichlet:1e-1", "dirichlet:0.1"),
        (validate_corruption, "none", "none"),
        (validate_corruption, "gaussian:1.0", "gaussian:1"),
        (validate_backbone, "vit_b16", "vit_b16"),
        (validate_backbone, "ViT-B-16:openai", "ViT-B-16:openai"),
        (validate_auxiliary_encoder, "none", "none"),
        (validate_auxiliary_encoder, "dinov2_s", "dinov2_s"),
        (validate_auxiliary_encoder, "rn50", "rn50"),
    ],
)
def test_validator_returns_canonical_value(validate, value, expected):
    assert validate(value) == expected


@pytest.mark.parametrize(
    ("validate", "value", "message"),
    [
        (validate_order, "shufled", "Did you mean 'shuffled'"),
        (validate_order, "shuffled:1", "Unknown order"),
        (validate_order, "shift", "from 0 to 1"),
        (validate_order, "shift:nan", "from 0 to 1"),
        (validate_order, "dirichlet:0", "from 0.001 to 1000"),
        (validate_corruption, "gaussian:11", "from 0 to 10"),
        (validate_corruption, "smog:1", "Unknown corruption"),
        (validate_corruption, "fog:12", "severity from 1 to 5"),
        (validate_backbone, "dinov2_s", "Unknown backbone"),
    ],
)
def test_validator_rejects_invalid_value(validate, value, message):
    with pytest.raises(UserError, match=message):
        validate(value)


def test_validate_templates_names_source_and_invalid_template():
    with pytest.raises(UserError, match=r"templates\.txt, the template 'a photo'"):
        validate_templates(["a photo of a {}", "a photo"], "templates.txt")
