import pytest
import torch

from ltta.errors import UserError
from ltta.utils.device import assign_worker_device, choose_device

BUILD_ARCHITECTURES = ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"]
V100 = (7, 0)
A100 = (8, 0)


@pytest.fixture
def mock_hardware(monkeypatch):
    def mock(*capabilities, has_mps=False, architectures=BUILD_ARCHITECTURES):
        monkeypatch.setattr("torch.cuda.is_available", lambda: bool(capabilities))
        monkeypatch.setattr("torch.cuda.device_count", lambda: len(capabilities))
        monkeypatch.setattr("torch.cuda.get_arch_list", lambda: architectures)
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: capabilities[device.index or 0])
        monkeypatch.setattr("torch.cuda.get_device_name", lambda _: "Some GPU")
        monkeypatch.setattr("torch.backends.mps.is_available", lambda: has_mps)

    return mock


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ((6, 1), "cpu"),
        (V100, "cpu"),
        ((7, 5), "cuda"),
        ((8, 9), "cuda"),
        ((9, 0), "cuda"),
        ((11, 0), "cpu"),
        ((13, 0), "cuda"),
    ],
)
def test_auto_selects_cuda_only_with_kernels(capability, expected, mock_hardware):
    mock_hardware(capability)

    assert choose_device("auto") == torch.device(expected)


def test_auto_selects_rocm_device(mock_hardware):
    mock_hardware((9, 4), architectures=["gfx90a", "gfx942"])

    assert choose_device("auto") == torch.device("cuda")


def test_auto_skips_unusable_gpu_among_several(mock_hardware):
    mock_hardware(V100, A100, A100)

    assert choose_device("auto") == torch.device("cuda:1")
    assert [assign_worker_device("auto", index) for index in range(3)] == ["cuda:1", "cuda:2", "cuda:1"]


def test_explicit_cuda_without_kernels_is_rejected(mock_hardware):
    mock_hardware(V100)

    with pytest.raises(UserError, match=r"no kernels for Some GPU \(sm_70\)"):
        choose_device("cuda")


def test_mps_is_not_used_for_float64_methods(mock_hardware):
    mock_hardware(has_mps=True)

    assert choose_device("auto") == torch.device("mps")
    assert choose_device("auto", float64_methods=["oga"]) == torch.device("cpu")
    with pytest.raises(UserError, match="float64, which is required by oga"):
        choose_device("mps", float64_methods=["oga"])
