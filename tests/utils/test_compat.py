from unittest.mock import Mock

import pytest
import torch
from torch.nn import functional as F

from ltta.errors import UserError
from ltta.utils import compat
from ltta.utils.ops import linear


@pytest.fixture
def remove_onednn_linear(monkeypatch):
    def raise_attribute_error(*_):
        raise AttributeError("_linear_pointwise")

    monkeypatch.setattr(compat, "onednn_linear", raise_attribute_error)
    monkeypatch.setattr("ltta.utils.ops.onednn_linear", raise_attribute_error)
    compat.has_onednn_linear.cache_clear()
    yield
    compat.has_onednn_linear.cache_clear()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_installed_torch_has_onednn_linear():
    assert compat.has_onednn_linear()


def test_linear_falls_back_without_onednn_operator(remove_onednn_linear):
    inputs = torch.randn(64, 256)
    weight = torch.randn(256, 256)

    assert torch.equal(linear(inputs, weight), F.linear(inputs, weight))


@pytest.mark.parametrize(
    ("file_name", "expected_count", "expected_first"),
    [
        ("imagenet_synsets.txt", 1000, "n01440764"),
        ("imagenet_a_synsets.txt", 200, "n01498041"),
        ("imagenet_r_synsets.txt", 200, "n01443537"),
    ],
)
def test_installed_timm_ships_synset_lists(file_name, expected_count, expected_first):
    synsets = compat.read_timm_info_file(file_name).split()

    assert len(set(synsets)) == expected_count
    assert synsets[0] == expected_first


def test_read_timm_info_file_names_missing_file():
    with pytest.raises(UserError, match=r"does not ship absent\.txt"):
        compat.read_timm_info_file("absent.txt")


def test_preserve_fp32_precision_falls_back_without_private_functions(monkeypatch):
    flags = torch.backends.cudnn.conv
    # The outer block uses the private functions, and so restores the flag's inheritance too.
    with compat.preserve_fp32_precision(), monkeypatch.context() as patch:
        patch.setattr(torch.backends, "_get_fp32_precision_state", Mock(side_effect=AttributeError))
        expected = flags.fp32_precision

        with compat.preserve_fp32_precision():
            flags.fp32_precision = "ieee"

        assert flags.fp32_precision == expected


def test_get_tensor_version_counts_in_place_updates():
    tensor = torch.zeros(2, 2)
    initial_version = compat.get_tensor_version(tensor)

    tensor[0].add_(1)
    tensor.copy_(torch.ones(2, 2))

    assert compat.get_tensor_version(tensor) == initial_version + 2
    with torch.inference_mode():
        assert compat.get_tensor_version(torch.zeros(1)) is None
