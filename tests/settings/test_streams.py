import pytest

from ltta.errors import UserError
from ltta.settings.compose import compose_settings
from ltta.settings.streams import list_additional_datasets


def test_stream_axes_are_normalized():
    settings = compose_settings(
        [
            "heads=[size,switch:random+flip]",
            "corruptions=[mix:none+gaussian:0.10,mix:none+gaussian:0.1]",
            "domains=[none,drift:self+data/sketches]",
            "unknowns=[held_out:0.50,C:/images:.1]",
        ]
    )

    assert settings.heads == ["size", "switch:random+flip"]
    assert settings.corruptions == ["mix:none+gaussian:0.1"]
    assert settings.unknowns == ["held_out:0.5", "C:/images:0.1"]
    assert list_additional_datasets(settings.domains, settings.unknowns) == ["data/sketches", "C:/images"]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ("heads=[sizes]", "Did you mean 'size'"),
        ("heads=[flip]", "as in switch:label\\+flip"),
        ("heads=[mix:label+flip]", "Use switch or drift"),
        ("corruptions=[switch:none]", "needs 2 to 100 values"),
        ("corruptions=[switch:none+mist:1]", "Unknown corruption 'mist'"),
        ("domains=[imagenet_sketch]", "must be none, or switch"),
        ("unknowns=[held_out]", "held_out:SHARE or DATASET:SHARE"),
        ("unknowns=[dtd:1]", "share from 0.001 to 0.99"),
        ("orders=[file:]", "file:PATH"),
        ("orders=[file:order.txt] heads=[switch:label+flip]", "separate commands"),
        ("+exp=gla_zero_shot unknowns=[held_out:0.2]", "trains on every class"),
    ],
)
def test_invalid_stream_axis_is_rejected(overrides, expected_message):
    with pytest.raises(UserError, match=expected_message):
        compose_settings(overrides.split())
