from contextlib import ExitStack

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.utils.ops import allow_tf32, linear


def test_linear_output_and_gradients_match_torch():
    torch.manual_seed(0)
    # These shapes are large enough for the oneDNN path.
    arguments = [torch.randn(shape, requires_grad=True) for shape in ((4, 50, 96), (128, 96), (128,))]
    expected = F.linear(*arguments)
    expected_gradients = torch.autograd.grad(expected.sin().sum(), arguments)

    actual = linear(*arguments)
    actual_gradients = torch.autograd.grad(actual.sin().sum(), arguments)

    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert_close(actual_gradients, expected_gradients, atol=2e-3, rtol=1e-3)


def get_precision_flags():
    backends = torch.backends
    flags = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
    return [flag.fp32_precision for flag in flags]


@pytest.mark.parametrize("host_precision", ["none", "ieee", "tf32", "bf16"])
@pytest.mark.parametrize(("enabled", "expected_cuda"), [(True, "tf32"), (False, "ieee")])
def test_allow_tf32_overrides_and_restores_fp32_precision_of_host(host_precision, enabled, expected_cuda):
    default_flags = get_precision_flags()

    with torch.backends.flags(fp32_precision=host_precision):
        host_flags = get_precision_flags()
        with allow_tf32(enabled):
            assert get_precision_flags() == [expected_cuda, expected_cuda, "ieee", "ieee"]
            # Lightning calls this getter, which raises if the flags are inconsistent.
            assert torch.get_float32_matmul_precision() == ("high" if enabled else "highest")
        assert get_precision_flags() == host_flags

    # The restored flags still inherit from the global one.
    assert get_precision_flags() == default_flags
    assert torch.get_float32_matmul_precision() == "highest"


def test_allow_tf32_blocks_may_exit_in_order_of_entry():
    default_flags = get_precision_flags()

    with ExitStack() as first_thread, ExitStack() as second_thread:
        first_thread.enter_context(allow_tf32(True))
        second_thread.enter_context(allow_tf32(False))
        first_thread.close()
        assert get_precision_flags() == ["ieee"] * 4

    assert get_precision_flags() == default_flags
