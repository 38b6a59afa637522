"""Tests of OnZeta."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.methods.registry import create_method
from ltta.testing import check_method
from ltta.testing.synthetic import make_labelled_stream, run_method


def test_onzeta_matches_explicit_gradient_steps():
    task, views, _ = make_labelled_stream(num_images=150, num_classes=6)
    proxies = task.text_embeddings
    dual_variables = torch.zeros(6)
    expected = []
    for step_number, embedding in enumerate(views[:, 0], start=1):
        text_label = (100 * task.text_embeddings @ embedding + dual_variables).softmax(0)
        proxy_label = (25 * proxies @ embedding).softmax(0)
        expected.append(text_label.lerp(proxy_label, 0.8 * math.sqrt(min(1, step_number / 100))))
        gradient = 25 * torch.outer(proxy_label - text_label, embedding)
        proxies = F.normalize(proxies - 0.05 / math.sqrt(step_number) * gradient)
        dual_variables = (dual_variables + 2 / math.sqrt(step_number) * (1 / 6 - text_label)).relu()

    actual = run_method(create_method("onzeta", task, stream_length=100, proxy_lr=0.05, dual_lr=2), views)

    assert_close(actual.softmax(1), torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("marginal", ["uniform", "estimated"])
def test_onzeta_logits_do_not_depend_on_batch_size(marginal):
    task, views, _ = make_labelled_stream(num_images=100, num_classes=6)
    expected = run_method(create_method("onzeta", task, marginal=marginal), views)
    method = create_method("onzeta", task, marginal=marginal)
    method.batch_size = 1

    assert_close(run_method(method, views), expected, atol=1e-3, rtol=0)


def test_onzeta_with_estimated_marginal_passes_contract_checks():
    check_method("onzeta", marginal="estimated")
