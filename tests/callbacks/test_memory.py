"""The memory that a method holds."""

import torch
from torch import nn

from ltta.callbacks.memory import count_tensor_bytes


def test_count_includes_gradients_optimizer_state_and_plain_attributes():
    module = nn.Module()
    module.weight = nn.Parameter(torch.zeros(100))
    module.optimizer = torch.optim.SGD([module.weight], lr=0.1, momentum=0.9)
    module.weight.sum().backward()
    module.optimizer.step()
    module.cache = {"cat": [torch.zeros(50)]}

    assert count_tensor_bytes(module) == 4 * (3 * 100 + 50)


def test_count_excludes_shared_and_borrowed_storage():
    stream = torch.zeros(1000, 10)
    module = nn.Module()
    module.register_buffer("table", torch.zeros(10, 10))
    module.first_row = module.table[0]
    module.last_image = stream[-1]

    assert count_tensor_bytes(module) == 4 * (100 + 10)
