"""The trainer, callbacks and loggers of `ltta run`."""

import json
import sys

import pytest
import yaml

from ltta.experiment.results import load_result

from helpers.files import read_csv
from helpers.fixture_inputs import FIXTURE_DIRECTORY

CALLBACK_SOURCE = """
from lightning import Callback

from ltta.callbacks import get_scores


class ScaledLabel(Callback):
    def __init__(self, scale):
        self.scale = scale

    def on_test_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        label = get_scores(trainer).labels[pl_module.position - 1]
        self.log("scaled_label", self.scale * label, on_step=True, on_epoch=False)
"""
ADD_CALLBACK = "+callbacks.mine._target_=scaled_label.ScaledLabel"


@pytest.fixture(autouse=True)
def _write_callback_module(tmp_path, monkeypatch):
    (tmp_path / "scaled_label.py").write_text(CALLBACK_SOURCE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("scaled_label", None)


def test_callback_with_argument_logs_to_csv_and_profiler_reports(run_cli, make_overrides, tmp_path):
    profiler_overrides = ["+trainer.profiler._target_=lightning.pytorch.profilers.SimpleProfiler"]
    overrides = make_overrides(ADD_CALLBACK, "+callbacks.mine.scale=2", "logger=csv", *profiler_overrides)

    exit_code, output = run_cli("run", *overrides, "+trainer.profiler.filename=profile")

    assert exit_code == 0, output
    (stream_directory,) = tmp_path.glob("out/streams/*")
    log_directory = tmp_path / "out/csv" / stream_directory.name / "version_0"
    *curve_rows, final_row = read_csv(log_directory / "metrics.csv")
    expected = [
        (int(row["position"]) + 1, 2 * int(row["label"])) for row in read_csv(stream_directory / "predictions.csv")
    ]
    assert [(int(row["step"]), float(row["scaled_label"])) for row in curve_rows] == expected
    (result_row,) = read_csv(tmp_path / "out/results.csv")
    assert float(final_row["macro_f1"]) == pytest.approx(float(result_row["macro_f1"]), abs=1e-4)
    assert float(curve_rows[-1]["stream/macro_f1"]) == pytest.approx(float(final_row["macro_f1"]))
    assert yaml.safe_load((log_directory / "hparams.yaml").read_text())["callbacks.mine.scale"] == 2
    assert load_result(stream_directory).options["callbacks.mine.scale"] == 2
    assert "ScaledLabel.on_test_batch_end" in (log_directory / "test-profile.txt").read_text()


def test_tensorboard_receives_curves(run_cli, make_overrides, tmp_path):
    event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

    exit_code, output = run_cli("run", *make_overrides("logger=tensorboard"))

    assert exit_code == 0, output
    (log_directory,) = tmp_path.glob("out/tensorboard/*/version_0")
    events = event_accumulator.EventAccumulator(str(log_directory)).Reload()
    (row,) = read_csv(tmp_path / "out/results.csv")
    assert [event.step for event in events.Scalars("stream/accuracy")] == list(range(1, int(row["images"]) + 1))
    assert [event.value for event in events.Scalars("accuracy")] == pytest.approx([float(row["accuracy"])], abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ([ADD_CALLBACK], "missing 1 required positional argument: 'scale'"),
        ([ADD_CALLBACK, "+callbacks.mine.scal=2"], "Did you mean 'callbacks.mine.scale'?"),
        (["+callbacks.mine._target_=collections.Counter"], "is not a subclass of"),
        (["+callbacks.again._target_=ltta.callbacks.PriorUpdate"], "another callback runs too"),
        (["+trainer.profiller=simple"], "Did you mean 'trainer.profiler'?"),
        (["trainer.profiler=fast"], "Cannot create trainer"),
        (["logger=wandb", "logger.mode=cloud"], "logger.mode cannot be 'cloud'"),
        (["logger=wandb", "+logger.tag=[a]"], "Did you mean 'logger.wandb.tags'?"),
        (["methods=[ltta,dota]", "~callbacks.prior"], "does not apply to"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_invalid_component_is_rejected_before_any_output(
    overrides, expected_message, run_cli, make_overrides, tmp_path
):
    exit_code, output = run_cli("run", *make_overrides(*overrides))

    assert exit_code == 1
    assert expected_message in output
    assert not (tmp_path / "out").exists()


def test_results_show_ablation_and_method_memory(run_cli, make_overrides, tmp_path):
    run_cli("run", *make_overrides("~callbacks.prior", output_name="ablated"))
    run_cli("run", *make_overrides("methods=[zero_shot,ltta]"))

    (ablated_row,) = read_csv(tmp_path / "ablated/results.csv")
    rows = {row["method"]: row for row in read_csv(tmp_path / "out/results.csv")}
    assert (ablated_row["ablation"], rows["ltta"]["ablation"]) == ("prior", "none")
    # Zero-shot holds one float32 text embedding of 32 values and one bias for each of the three classes.
    assert float(rows["zero_shot"]["method_memory_mb"]) == pytest.approx(4 * 3 * (32 + 1) / 1e6, abs=1e-4)
    assert float(rows["ltta"]["method_memory_mb"]) > 2 * float(rows["zero_shot"]["method_memory_mb"])


def test_version_1_result_gets_its_ablation_and_no_method_memory(tmp_path):
    (summary_path,) = FIXTURE_DIRECTORY.glob("formats/v1/finished_run/streams/*/summary.json")
    summary = json.loads(summary_path.read_text())
    summary["options"]["callbacks"] = "prototypes"
    (tmp_path / "summary.json").write_text(json.dumps(summary))

    row = load_result(tmp_path).row

    assert row.to_dict()["ablation"] == "prior"
    assert row.method_memory_mb is None
