"""Contract tests that run for every method in configs/method."""

import re
import shutil

import numpy as np
import pytest
import torch

from ltta.callbacks.metrics import Scores
from ltta.experiment.trainer import run_test_loop
from ltta.settings.method import list_methods, load_method_settings
from ltta.testing import check_method
from ltta.testing.harness import NUM_CLASSES, MethodHarness
from ltta.testing.synthetic import run_method

from helpers.files import REPOSITORY_ROOT, read_csv
from helpers.synthetic import FAST_OPTIONS


def get_fast_options(method_name):
    return {key: value for key, value in FAST_OPTIONS.items() if key in load_method_settings(method_name).options}


@pytest.mark.parametrize("method_name", list_methods())
def test_method_passes_contract_checks(method_name):
    check_method(method_name, **get_fast_options(method_name))


@pytest.mark.parametrize("method_name", list_methods())
def test_lightning_loop_matches_direct_steps_for_any_labels(method_name, tmp_path):
    method_harness = MethodHarness(load_method_settings(method_name, **get_fast_options(method_name)))
    stream = method_harness.make_stream()
    expected_confidences, expected_predictions = run_method(method_harness.build_method(), stream).softmax(1).max(1)
    labels_by_name = {
        "constant": torch.zeros(method_harness.stream_length, dtype=torch.long),
        "cyclic": torch.arange(method_harness.stream_length) % NUM_CLASSES,
    }

    for name, labels in labels_by_name.items():
        scores = Scores(labels, NUM_CLASSES)
        run_test_loop(
            method_harness.build_method(),
            load_batch=stream.select,
            scores=scores,
            checkpoint_path=tmp_path / f"{name}.pt",
            input_fingerprint="",
            device=torch.device("cpu"),
            chunk_size=16,
        )

        assert torch.equal(scores.predictions, expected_predictions)
        assert torch.equal(scores.confidences, expected_confidences)


@pytest.mark.usefixtures("patch_reward_model")
@pytest.mark.parametrize("method_name", list_methods())
def test_run_predictions_do_not_depend_on_dataset_labels(
    method_name, run_cli, make_overrides, animal_dataset, tmp_path, monkeypatch
):
    # Stream sampling depends on the labels, so it is replaced by a fixed stream.
    monkeypatch.setattr("ltta.data.stream_sampling.sample_stream_indices", lambda *_, **__: np.arange(0, 24, 2))
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")
    shutil.copytree(animal_dataset, tmp_path / "images")
    image_paths = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("images/*/*.png"))
    overrides = [f"method={method_name}", "datasets=[table.csv]"]
    overrides += [f"method.{key}={value}" for key, value in get_fast_options(method_name).items()]

    def run_with_labels(labels, output_name):
        lines = [f"{path},{label}" for path, label in zip(image_paths, labels, strict=True)]
        (tmp_path / "table.csv").write_text("\n".join(["path,label", *lines]))
        exit_code, output = run_cli("run", *make_overrides(*overrides, output_name=output_name))
        assert exit_code == 0, output
        (predictions_path,) = tmp_path.glob(f"{output_name}/streams/*/predictions.csv")
        return read_csv(predictions_path)

    original_rows = run_with_labels(np.repeat(["a", "b", "c"], 8), output_name="original")
    relabelled_rows = run_with_labels(np.repeat(["b", "c", "a"], 8), output_name="relabelled")

    assert len(original_rows) == 12
    for original, relabelled in zip(original_rows, relabelled_rows, strict=True):
        assert relabelled["label"] != original["label"]
        assert relabelled["prediction"] == original["prediction"]
        assert relabelled["confidence"] == original["confidence"]


@pytest.mark.parametrize("method_name", list_methods())
def test_method_does_not_import_frameworks_or_data_access(method_name):
    forbidden_import = re.compile(
        r"^\s*(?:lazy )?(?:from|import) (?:lightning|hydra|pathlib|ltta\.data)\b.*", re.MULTILINE
    )
    module_name = load_method_settings(method_name).target.split(".")[2]
    module_path = REPOSITORY_ROOT / "src/ltta/methods" / module_name
    source_paths = list(module_path.glob("*.py")) if module_path.is_dir() else [module_path.with_suffix(".py")]

    assert source_paths
    for path in source_paths:
        assert forbidden_import.findall(path.read_text()) == [], path
