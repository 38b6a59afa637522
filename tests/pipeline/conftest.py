import pytest

from ltta.data.transforms import TransformConfig
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.run import RuntimeSettings


@pytest.fixture
def factory(tmp_path):
    return PipelineFactory(RuntimeSettings(device="cpu", precision="fp32", cache_dir=tmp_path))


@pytest.fixture
def create_pipeline(factory, tiny_backbone):
    """A function that creates a two-class pipeline on the tiny backbone, with extra `create_pipeline` arguments."""

    def create(transform_config=None, **kwargs):
        return factory.create_pipeline(
            backbone_name=tiny_backbone,
            class_names=["cat", "red_fox"],
            prompts=[["a cat."], ["a red fox."]],
            transform_config=transform_config or TransformConfig(),
            **kwargs,
        )

    return create
