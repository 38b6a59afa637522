"""The format `label-studio`."""

import json
from pathlib import Path

import pytest
from lxml import etree

from ltta import UserError


def read_tasks():
    return json.loads(Path("project/tasks.json").read_text())


def make_result(class_name):
    return [{"from_name": "choice", "to_name": "image", "type": "choices", "value": {"choices": [class_name]}}]


def test_predictions_and_annotations(make_exporter):
    exporter = make_exporter({"a.png": ("cat", 0.75), "b.png": "cat", "c.png": "(none)"}, {"b.png": "dog"})

    exporter.write_label_studio("project")

    assert read_tasks() == [
        {
            "data": {"image": "/data/local-files/?d=photos/a.png", "path": "a.png"},
            "predictions": [{"model_version": "ltta", "score": 0.75, "result": make_result("cat")}],
        },
        {
            "data": {"image": "/data/local-files/?d=photos/b.png", "path": "b.png"},
            "annotations": [{"result": make_result("dog")}],
        },
    ]


def test_config_has_every_class(make_exporter):
    make_exporter({"a.png": 'R&D <"猫">', "b.png": "$5 bill"}).write_label_studio("project")

    config = etree.parse("project/labeling_config.xml")
    choices = config.findall("Choices[@name='choice'][@toName='image']/Choice")
    assert [choice.get("alias", choice.get("value")) for choice in choices] == ["$5 bill", "cat", "dog", 'R&D <"猫">']
    assert not any("$" in choice.get("value") for choice in choices)
    assert config.find("Image[@name='image']").get("value") == "$image"


@pytest.mark.parametrize("url_prefix", ["https://example.org/photos", "https://example.org/photos/"])
def test_paths_are_percent_encoded(make_exporter, url_prefix):
    make_exporter({"R&D/é #1+.png": "cat"}).write_label_studio("project", url_prefix=url_prefix)

    assert read_tasks()[0]["data"]["image"] == "https://example.org/photos/R%26D/%C3%A9%20%231%2B.png"


def test_edited_config_is_kept_until_it_must_be_replaced(make_exporter):
    make_exporter({"a.png": "cat"}).write_label_studio("project")
    Path("project/labeling_config.xml").write_text("<View/>")

    assert make_exporter({"a.png": "dog"}).write_label_studio("project").file_changes == (1, 1, 0)
    with pytest.raises(UserError, match="was modified after"):
        make_exporter({"a.png": "owl"}).write_label_studio("project")
