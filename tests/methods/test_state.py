"""Tests of the stored method state, including the migration of third-party methods."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ltta.errors import UserError
from ltta.methods.base import Method, Task
from ltta.methods.components.optimizers import SGD
from ltta.methods.state import FORMAT_VERSION, restore_method_state, serialize_method_state
from ltta.methods.zero_shot import ZeroShot


class ThirdPartyMethod(Method):
    """Contains built-in modules, and has keys of its own that built-in classes renamed in version 2."""

    def __init__(self, task):
        super().__init__(task)
        self.register_buffer("mean", torch.zeros(2))
        self.head = nn.Linear(2, 2)
        self.optimizers = nn.ModuleList([SGD(self.mean, lr=0.1)])
        self.fallback = ZeroShot(task)


@pytest.fixture
def method():
    return ThirdPartyMethod(Task(text_embeddings=torch.eye(2), logit_scale=100.0))


def get_tensors(method):
    return {key: value for key, value in method.state_dict().items() if torch.is_tensor(value)}


def make_distinct_state_dict(method):
    """Return a state dict for `method` in which each tensor has a different constant value."""
    items = get_tensors(method).items()
    return {key: torch.full_like(tensor, 2 + index) for index, (key, tensor) in enumerate(items)}


def test_restore_method_state_loads_serialized_state(method):
    expected = make_distinct_state_dict(method)
    saved_method = ThirdPartyMethod(Task(text_embeddings=torch.eye(2), logit_scale=100.0))
    saved_method.load_state_dict(expected)

    restore_method_state(method, serialize_method_state(saved_method))

    assert_close(get_tensors(method), expected)


def test_restore_method_state_migrates_only_built_in_keys_of_version_1(method):
    expected = make_distinct_state_dict(method)
    version_1_state_dict = {
        "text": expected["text_embeddings"],
        "bias": expected["prior_logit_bias"],
        "mean": expected["mean"],
        "head.weight": expected["head.weight"],
        "head.bias": expected["head.bias"],
        "optimizers.0.velocity": expected["optimizers.0.momentum_buffer"],
        "fallback.text": expected["fallback.text_embeddings"],
        "fallback.bias": expected["fallback.prior_logit_bias"],
    }
    original_keys = list(version_1_state_dict)

    restore_method_state(method, {"format": 1, "state_dict": version_1_state_dict})

    assert_close(get_tensors(method), expected)
    assert list(version_1_state_dict) == original_keys


def test_restore_method_state_rejects_later_version(method):
    payload = serialize_method_state(method) | {"format": FORMAT_VERSION + 1}

    with pytest.raises(UserError, match="later release"):
        restore_method_state(method, payload)
