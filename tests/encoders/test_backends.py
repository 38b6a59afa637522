import pytest
import torch

from ltta.data.transforms import TransformConfig
from ltta.encoders.image_encoder import ImageEncoder

CPU = torch.device("cpu")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_returns_accurate_float32_embeddings(precision, encoder, images, tmp_path):
    expected = encoder.get_embeddings(images, 1, TransformConfig())

    actual = ImageEncoder(encoder.backbone, precision, CPU, tmp_path).get_embeddings(images, 1, TransformConfig())

    assert actual.dtype == torch.float32
    assert torch.linalg.vecdot(actual, expected).min() > 0.999
