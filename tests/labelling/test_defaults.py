"""The backbone and the prompts that apply when the caller does not choose them."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from ltta import Labeller, UserError
from ltta.data.label_prior import LabelPrior
from ltta.labelling.config import create_zero_shot_config
from ltta.labelling.state import load_label_state

CLASS_NAMES = ["cat", "dog"]


def create_config(**arguments):
    defaults = {"method": "auto", "templates": (), "backbone_name": None, "weights_path": None, "prior_path": None}
    return create_zero_shot_config(CLASS_NAMES, method_overrides={}, config_directories=(), **defaults | arguments)


@pytest.fixture
def prior_path(tmp_path):
    LabelPrior(backbone="rn50", temperature=1, class_names=CLASS_NAMES, log_prior=[-1, -2]).save(tmp_path / "prior")
    return tmp_path / "prior"


def test_default_backbone_is_siglip2():
    config = create_config()

    assert config.backbone_name == "siglip2_b16"
    assert config.prompts == [["a photo of a cat.", "cat"], ["a photo of a dog.", "dog"]]


@pytest.mark.parametrize("arguments", [{"weights_path": "weights.pt"}, {"method": "tpt"}, {"method": "sar"}], ids=str)
def test_weights_and_encoder_tuning_default_to_clip_with_its_prompt(arguments):
    config = create_config(**arguments)

    assert (config.backbone_name, config.templates) == ("vit_b16", ["a photo of a {}."])


def test_prior_selects_its_own_backbone(prior_path):
    assert create_config(prior_path=prior_path).backbone_name == "rn50"


def test_prior_of_another_backbone_is_applied_on_request_with_warning(prior_path, monkeypatch):
    monkeypatch.setattr("ltta.labelling.config.logger", logger := Mock())

    config = create_config(prior_path=prior_path, backbone_name="vit_b16")

    assert (config.backbone_name, config.logit_bias) == ("vit_b16", [-0.5, 0.5])
    assert logger.warning.call_args.args[1:] == ("rn50", "vit_b16")


@pytest.mark.parametrize(
    "call",
    [
        lambda labeller, embeddings: labeller.label(embeddings),
        lambda labeller, embeddings: labeller.label(embeddings[0]),
        lambda labeller, embeddings: labeller.teach(embeddings, "cat"),
    ],
)
def test_clip_embeddings_are_rejected_before_any_download(call, monkeypatch):
    monkeypatch.setattr("ltta.labelling.config.resolve_backbone", Mock(side_effect=AssertionError))
    labeller = Labeller(CLASS_NAMES)

    with pytest.raises(UserError, match='backbone="vit_b16"'):
        call(labeller, np.ones((2, 512)))


def test_state_keeps_its_backbone_weights_and_templates(run_cli, tiny_backbone, animal_dataset):
    weights_path = Path(tiny_backbone.removeprefix("local-dir:")) / "open_clip_model.safetensors"
    arguments = ["label", animal_dataset, "--state", "state", "--no-gallery", "--classes", *CLASS_NAMES]
    run_cli(*arguments, "--backbone", tiny_backbone, "--weights", weights_path, "--template", "a sketch of a {}")

    exit_code, output = run_cli(*arguments, "owl")

    assert exit_code == 0, output
    assert f"Backbone: {tiny_backbone}." in output
    config = load_label_state(Path("state")).config
    assert config.prompts == [["a sketch of a cat"], ["a sketch of a dog"], ["a sketch of a owl"]]
    assert config.weights_path == weights_path


def test_state_keeps_its_precision(tiny_backbone, tmp_path):
    Labeller(CLASS_NAMES, backbone=tiny_backbone, precision="fp32", device="cpu").save(tmp_path / "state")

    Labeller.load(tmp_path / "state", device="cpu").save(tmp_path / "copy")

    assert load_label_state(tmp_path / "copy").precisions == {tiny_backbone: "fp32", "dinov2_s": "fp32"}
