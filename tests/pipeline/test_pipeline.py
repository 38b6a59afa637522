import pytest
import torch

from ltta.settings.method import load_method_settings


def test_build_task_describes_classes_and_encoders(create_pipeline):
    pipeline = create_pipeline(logit_bias=[0.5, -0.5], auxiliary_encoder_name="dinov2_s")

    task = pipeline.build_task(seed=7)

    assert task.text_embeddings.shape == (2, 32)
    assert task.logit_scale == pytest.approx(100)
    assert task.seed == 7
    assert task.logit_bias.tolist() == [0.5, -0.5]
    assert task.auxiliary_embed_dim == 64
    assert task.class_names == ["cat", "red fox"]
    assert task.towers(None).backbone is pipeline.batch_loader.encoder.backbone


def test_build_method_uses_pipeline_task(create_pipeline):
    pipeline = create_pipeline()

    method = pipeline.build_method(load_method_settings("zero_shot"))

    assert torch.equal(method.text_embeddings, pipeline.build_task().text_embeddings)


def test_with_auxiliary_encoder_returns_modified_copy(create_pipeline):
    pipeline = create_pipeline(auxiliary_encoder_name="dinov2_s")

    modified_pipeline = pipeline.with_auxiliary_encoder(None)

    assert modified_pipeline.batch_loader.auxiliary_encoder is None
    assert pipeline.batch_loader.auxiliary_encoder is not None
