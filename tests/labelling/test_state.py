"""The label state file and its migration from format version 1."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from ltta import Labeller, UserError
from ltta.labelling.audit_record import AuditAnswer, AuditRecord
from ltta.labelling.config import LabellerConfig
from ltta.labelling.corrections import CorrectionLog
from ltta.labelling.label import Label
from ltta.labelling.state import LabelState, load_label_state, save_label_state
from ltta.settings.method import load_method_settings

from helpers.files import REPOSITORY_ROOT

V1_STATE_PATH = REPOSITORY_ROOT / "tests/fixtures/formats/v1/single_files/labels.state"


@pytest.fixture
def state():
    """A state in which every optional field is set."""
    config = LabellerConfig(
        class_names=["cat", "red fox"],
        prompts=[["a cat"], ["a red fox"]],
        templates=["a {}"],
        descriptions={"cat": "a pet"},
        closed_set=False,
        framing="whole",
        requested_settings={"name": "tda", "views": 2},
        method_source_hash="source_hash",
        method_settings=load_method_settings("tda", views=2),
        backbone_name="vit_b16",
        weights_path=Path("weights.pt"),
        weights_sha256="weights_hash",
        logit_bias=[0.5, -0.5],
        model_directory=Path("model"),
        model_sha256="model_hash",
    )
    label = Label(name="red fox", confidence=2 / 3, runners_up=(("cat", 1 / 3),), zero_shot="cat")
    return LabelState(
        config=config,
        uses_auxiliary_encoder=True,
        method_state={"format": 2, "state_dict": {}},
        predicted_labels={"image_hash": label, "other_hash": None},
        has_outdated_predictions=True,
        corrections=CorrectionLog(
            labels={"image_hash": "cat"},
            histories={"image_hash": ("kitten", "cat")},
            learned_labels={"image_hash": "red fox"},
            former_names={"kitten": "cat"},
        ),
        precisions={"vit_b16": "int8"},
        new_image_count=1,
        audit=AuditRecord(
            seed=7,
            labels_fingerprint="labels_hash",
            predicted_counts={"red fox": 2},
            corrected_counts={},
            answers=(AuditAnswer("image_hash", "red fox", "cat"),),
        ),
    )


def test_save_load_round_trip_preserves_every_field(state, tmp_path):
    save_label_state(tmp_path / "state", state)

    assert load_label_state(tmp_path / "state") == state


def test_save_label_state_writes_version_3_keys(state, tmp_path):
    save_label_state(tmp_path / "state", state)

    assert torch.load(tmp_path / "state", weights_only=True) == {
        "kind": "label state",
        "format": 3,
        "config": {
            "class_names": ["cat", "red fox"],
            "prompts": [["a cat"], ["a red fox"]],
            "templates": ["a {}"],
            "descriptions": {"cat": "a pet"},
            "closed_set": False,
            "framing": "whole",
            "method_source_hash": "source_hash",
            "requested_settings": {"name": "tda", "views": 2},
            "method_settings": state.config.method_settings.model_dump(),
            "backbone_name": "vit_b16",
            "weights_path": "weights.pt",
            "weights_sha256": "weights_hash",
            "logit_bias": [0.5, -0.5],
            "model_directory": "model",
            "model_sha256": "model_hash",
        },
        "uses_auxiliary_encoder": True,
        "method_state": {"format": 2, "state_dict": {}},
        "predicted_labels": "image_hash 0 1 0.6666666666666666 0 0.3333333333333333\nother_hash",
        "has_outdated_predictions": True,
        "corrections": {
            "labels": {"image_hash": "cat"},
            "histories": {"image_hash": ("kitten", "cat")},
            "learned_labels": {"image_hash": "red fox"},
            "former_names": {"kitten": "cat"},
        },
        "precisions": {"vit_b16": "int8"},
        "new_image_count": 1,
        "audit": {
            "seed": 7,
            "labels_fingerprint": "labels_hash",
            "predicted_counts": {"red fox": 2},
            "corrected_counts": {},
            "answers": [["image_hash", "red fox", "cat"]],
            "is_open": True,
        },
    }


def test_load_label_state_migrates_version_1():
    state = load_label_state(V1_STATE_PATH)

    assert state.config.class_names == ["cat", "dog", "red fox"]
    assert len(state.predicted_labels) == 24
    assert list(state.corrections.labels.values()) == ["dog"]
    assert state.config.framing == "standard"
    assert state.config.closed_set


@pytest.mark.parametrize(
    ("backbone", "weights", "partner", "expected"),
    [
        ("vit_b16", None, "dinov2_s", {}),
        ("vit_b16", "weights.pt", "none", {"vit_b16": "fp32"}),
        ("rn50", None, "vit_b32", {"rn50": "fp32", "vit_b32": "fp32"}),
    ],
)
def test_load_label_state_infers_precisions_of_version_1(backbone, weights, partner, expected, tmp_path):
    payload = torch.load(V1_STATE_PATH, weights_only=True)
    payload["setup"] |= {"backbone": backbone, "weights": weights}
    payload["setup"]["method"]["partner"] = partner
    torch.save(payload, tmp_path / "state")

    assert load_label_state(tmp_path / "state").precisions == expected


def test_load_label_state_migrates_version_1_from_python_api(tmp_path):
    # `Labeller.save` wrote no labels, and no method state before the first image.
    payload = torch.load(V1_STATE_PATH, weights_only=True)
    del payload["labels"], payload["given"]
    payload["method"] = None
    torch.save(payload, tmp_path / "state")

    state = load_label_state(tmp_path / "state")

    assert state.method_state is None
    assert state.predicted_labels == {}
    assert state.corrections == CorrectionLog()


def test_load_label_state_recovers_templates_and_descriptions_of_version_1(tmp_path):
    payload = torch.load(V1_STATE_PATH, weights_only=True)
    payload["setup"]["classes"] = ["photo", "dog", "red_fox"]
    payload["setup"]["sentences"] = [
        ["a photo of a photo.", "photo art"],
        ["a photo of a dog.", "dog art", "dog, a pet"],
        ["a photo of a red fox.", "red fox art", "a wild red fox"],
    ]
    torch.save(payload, tmp_path / "state")

    config = load_label_state(tmp_path / "state").config

    assert config.templates == ["a photo of a {}.", "{} art"]
    assert config.descriptions == {"dog": "a pet", "red_fox": "a wild red fox"}


def test_load_label_state_rejects_malformed_payload(tmp_path):
    payload = torch.load(V1_STATE_PATH, weights_only=True)
    payload["setup"]["sentences"] = None
    torch.save(payload, tmp_path / "state")

    with pytest.raises(UserError, match="corrupt"):
        load_label_state(tmp_path / "state")


def test_load_label_state_does_not_import_stored_target(tmp_path, monkeypatch):
    (tmp_path / "unregistered_module.py").write_text("class Unregistered: ...")
    monkeypatch.syspath_prepend(tmp_path)
    payload = torch.load(V1_STATE_PATH, weights_only=True)
    payload["setup"]["method"]["target"] = "unregistered_module.Unregistered"
    torch.save(payload, tmp_path / "state")

    with pytest.raises(UserError, match="unregistered_module"):
        Labeller.load(tmp_path / "state")

    assert "unregistered_module" not in sys.modules


def test_label_command_prefers_stored_method_settings_to_current_defaults(
    run_cli, tiny_backbone, animal_dataset, tmp_path
):
    arguments = ["label", animal_dataset, "--classes", "cat,dog", "--backbone", tiny_backbone, "--state", "state"]
    run_cli(*arguments)
    state = load_label_state(tmp_path / "state")
    assert state.config.framing == "whole"
    earlier_defaults = state.config.method_settings.with_overrides({"memory": 5000})
    save_label_state(tmp_path / "state", replace(state, config=replace(state.config, method_settings=earlier_defaults)))

    exit_code, output = run_cli(*arguments)

    assert exit_code == 0, output
    assert load_label_state(tmp_path / "state").config.method_settings.options["memory"] == 5000
