from types import SimpleNamespace

import pytest

from ltta.encoders.prompts import Prompts, build_prompts

DEFAULT_PROMPT = "a photo of a red fox."


def make_dataset(templates=("a wild {}.",), descriptions=None, is_custom=False):
    return SimpleNamespace(
        class_names=["red_fox"],
        templates=list(templates),
        description_templates=None,
        load_descriptions=lambda: descriptions,
        is_custom=is_custom,
    )


@pytest.mark.parametrize(
    ("dataset", "requested_kind", "expected"),
    [
        (make_dataset(), "plain", Prompts("plain", [[DEFAULT_PROMPT]])),
        (make_dataset(), "template", Prompts("template", [["a wild red fox."]])),
        (make_dataset(descriptions=[["It is red."]]), "cupl", Prompts("cupl", [["a wild red fox.", "It is red."]])),
        (make_dataset(), "cupl", Prompts("template", [["a wild red fox."]])),
        (make_dataset(["a photo of a {}."]), "template", Prompts("template", [[DEFAULT_PROMPT]])),
        (make_dataset(["a photo of a {}."], is_custom=True), "template", Prompts("plain", [[DEFAULT_PROMPT]])),
    ],
)
def test_build_prompts_reports_the_kind_used(dataset, requested_kind, expected):
    assert build_prompts(dataset, requested_kind) == expected


def test_build_prompts_ensemble_uses_openai_templates():
    actual = build_prompts(make_dataset(), "ensemble")

    assert actual.kind == "ensemble"
    assert len(actual.class_prompts[0]) == 80
    assert DEFAULT_PROMPT in actual.class_prompts[0]


def test_build_prompts_prefers_method_templates():
    actual = build_prompts(make_dataset(), "ensemble", method_templates=["art of a {}."])

    assert actual == Prompts("own", [["art of a red fox."]])
