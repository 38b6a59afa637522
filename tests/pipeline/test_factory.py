from dataclasses import replace

import pytest

from ltta.errors import UserError
from ltta.pipeline.factory import PipelineFactory


@pytest.fixture
def weights_path(tmp_path):
    path = tmp_path / "weights.safetensors"
    path.touch()
    return path


def test_pipelines_share_encoders(create_pipeline):
    first_loader = create_pipeline(auxiliary_encoder_name="dinov2_s").batch_loader
    second_loader = create_pipeline(auxiliary_encoder_name="dinov2_s", num_views=2).batch_loader

    assert first_loader.encoder is second_loader.encoder
    assert first_loader.auxiliary_encoder is second_loader.auxiliary_encoder


def test_weights_path_applies_to_backbones_only(factory, tiny_backbone, weights_path):
    custom_factory = PipelineFactory(factory.runtime, weights_path=weights_path)

    assert custom_factory.get_encoder(tiny_backbone).backbone.weights_path == weights_path
    assert custom_factory.get_auxiliary_encoder(tiny_backbone).backbone.weights_path != weights_path


def test_create_tuned_encoder_replaces_weights_and_clears_validated_precisions(factory, tiny_backbone, weights_path):
    pretrained_encoder = factory.get_encoder(tiny_backbone)
    pretrained_encoder.backbone = replace(pretrained_encoder.backbone, validated_precisions=("int8",))

    tuned_encoder = factory.create_tuned_encoder(tiny_backbone, weights_path)

    assert tuned_encoder.backbone.weights_path == weights_path
    assert tuned_encoder.backbone.validated_precisions == ()
    assert tuned_encoder.fingerprint != pretrained_encoder.fingerprint


def test_create_tuned_encoder_rejects_missing_weights(factory, tiny_backbone, tmp_path):
    with pytest.raises(UserError, match="is missing"):
        factory.create_tuned_encoder(tiny_backbone, tmp_path / "missing.safetensors")
