"""Matrix products whose shapes change along a stream."""

from functools import cache

import torch
from torch import Tensor

from ltta.utils.ops import linear


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right` for shapes (N, K) and (K, M).

    `linear` generates a kernel for each new shape and repacks `right` on each call. That pays off only on a CPU with
    AVX-512, which torch's own product does not use on AMD processors.
    """
    return linear(left, right.T) if _has_avx512() else left.mm(right)


@cache
def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"
