"""Each method reproduces the logits that it had when it was compared with its official code.

The expected values and the checkpoints are described in tests/fixtures/README.md.
"""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from ltta.callbacks.checkpoint import Checkpoint
from ltta.callbacks.metrics import Scores
from ltta.callbacks.monitor import Monitor
from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.prompts import format_templates
from ltta.encoders.towers import load_towers
from ltta.methods.base import Batch, Task
from ltta.settings.method import list_methods, load_method_settings
from ltta.testing.synthetic import run_method
from ltta.utils.file_io import read_yaml

from helpers.fixture_inputs import (
    AUXILIARY_EMBED_DIM,
    CLASS_NAMES,
    FIXTURE_DIRECTORY,
    make_stream_tensors,
    make_text_embeddings,
    sample_uniform,
    write_backbone,
)

CASES = read_yaml(FIXTURE_DIRECTORY / "method_cases.yaml")
VERSION_1_CASE_NAMES = [case_name for case_name, case in CASES.items() if "checkpoint_index" in case]
VERSION_1_LOGITS = load_file(FIXTURE_DIRECTORY / "method_logits.safetensors")
# Their algorithm has changed since version 1.
REVISED_CASE_NAMES = [case_name for case_name in VERSION_1_CASE_NAMES if case_name.startswith("auto")]
EXPECTED_LOGITS = VERSION_1_LOGITS | {
    case_name: logits
    for path in FIXTURE_DIRECTORY.glob("method_logits_*.safetensors")
    for case_name, logits in load_file(path).items()
}
# Other instruction sets move these logits by up to 4e-4.
TOLERANCE = 2e-3


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for architecture in ("vit", "resnet"):
        write_backbone(directory / architecture, architecture)
    return directory


@pytest.fixture(autouse=True)
def _enter_model_directory(model_directory, monkeypatch):
    monkeypatch.chdir(model_directory)


def load_case_settings(case_name):
    case = CASES[case_name]
    return load_method_settings(case.get("method", case_name), **case.get("options", {}))


def build_method(case_name):
    settings = load_case_settings(case_name)
    backbone = resolve_backbone(f"local-dir:{CASES[case_name].get('backbone', 'vit')}")
    towers = partial(load_towers, backbone, torch.device("cpu"))
    prompts = format_templates(CLASS_NAMES, settings.templates or ["a photo of a {}."])
    if settings.runs_encoder:
        encode_text = towers(None).encode_text
        mean_embeddings = [F.normalize(encode_text(class_prompts)).mean(0) for class_prompts in prompts]
        text_embeddings = F.normalize(torch.stack(mean_embeddings))
    else:
        text_embeddings = make_text_embeddings()
    task = Task(
        text_embeddings=text_embeddings,
        logit_scale=20.0 if settings.runs_encoder else 100.0,
        seed=1,
        logit_bias=0.2 * sample_uniform("bias", len(CLASS_NAMES)),
        auxiliary_embed_dim=0 if settings.partner == "none" else AUXILIARY_EMBED_DIM,
        prompts=prompts,
        class_names=CLASS_NAMES,
        towers=towers,
    )
    _, labels = make_stream(case_name)
    return settings.build(task, true_labels=labels)


def make_stream(case_name):
    case = CASES[case_name]
    settings = load_case_settings(case_name)
    labels, views, auxiliary_embeddings, pixels = make_stream_tensors(
        case["num_images"], num_views=20, sort_by_class=case.get("sort_by_class", False)
    )
    stream = Batch(
        views=views,
        partner=None if settings.partner == "none" else auxiliary_embeddings,
        pixels=pixels if "pixels" in settings.needs else None,
    )
    return stream, labels


def test_every_method_has_a_case():
    assert {load_case_settings(case_name).name for case_name in CASES} == set(list_methods())


@pytest.mark.parametrize("case_name", CASES)
def test_logits_match_stored_values(case_name):
    stream, _ = make_stream(case_name)

    actual = run_method(build_method(case_name), stream)

    torch.testing.assert_close(actual.float(), EXPECTED_LOGITS[case_name], atol=TOLERANCE, rtol=0)


def restore_version_1_checkpoint(case_name):
    """Return the restored method, after checking the restored predictions."""
    _, labels = make_stream(case_name)
    method = build_method(case_name)
    scores = Scores(labels, len(CLASS_NAMES))
    components = {"method": method, "scores": scores, "monitor": Monitor(scores)}
    checkpoint_index = CASES[case_name]["checkpoint_index"]

    Checkpoint(FIXTURE_DIRECTORY / f"formats/v1/checkpoints/{case_name}.pt", "inputs", components).restore()

    assert scores.seen_count == checkpoint_index
    assert torch.equal(scores.predictions[:checkpoint_index], VERSION_1_LOGITS[case_name][:checkpoint_index].argmax(1))
    return method


@pytest.mark.parametrize("case_name", [name for name in VERSION_1_CASE_NAMES if name not in REVISED_CASE_NAMES])
def test_version_1_checkpoint_resumes_to_stored_values(case_name):
    stream, _ = make_stream(case_name)
    remaining = slice(CASES[case_name]["checkpoint_index"], None)

    actual = run_method(restore_version_1_checkpoint(case_name), stream.select(remaining))

    torch.testing.assert_close(actual.float(), VERSION_1_LOGITS[case_name][remaining], atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("case_name", REVISED_CASE_NAMES)
def test_version_1_checkpoint_of_auto_keeps_every_image(case_name):
    stream, _ = make_stream(case_name)
    checkpoint = torch.load(FIXTURE_DIRECTORY / f"formats/v1/checkpoints/{case_name}.pt", weights_only=True)
    stored_banks = checkpoint["parts"]["method"]["_extra_state"]["parts"]

    method = restore_version_1_checkpoint(case_name)

    state = method.get_extra_state()
    restored_banks = [list(state[key].values()) for key in ("memory", "pending") if state[key] is not None]
    torch.testing.assert_close(restored_banks, stored_banks, atol=0, rtol=0)
    agreement = method.predict_fitted(stream).argmax(1) == EXPECTED_LOGITS[case_name].argmax(1)
    assert agreement.float().mean() > 0.85
