"""Resuming an interrupted run, and rejecting an output directory that belongs to another."""

import os
import shlex
import shutil
import signal
import sys
import time

import pytest
from filelock import FileLock

from ltta.callbacks.checkpoint import CHECKPOINT_FORMAT
from ltta.errors import SignalInterrupt
from ltta.methods.ltta import LTTA
from ltta.utils.file_io import read_yaml, write_yaml
from ltta.utils.serialization import load_state

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import read_csv, read_predictions, write_image, write_image_dataset
from helpers.processes import spawn_train_script

STREAM_LENGTH = 17
# This callback changes no result. It makes the stream last long enough to be interrupted in the middle.
SLOW_CALLBACK_SOURCE = """
import os
import time

import lightning


class SlowCallback(lightning.Callback):
    def on_test_batch_end(self, *_, **__):
        time.sleep(float(os.environ.get("DELAY_SECONDS", 0)))
"""


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    """The plots have their own tests, and would take most of the time here."""
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")


@pytest.fixture
def predict_calls(monkeypatch):
    """A list with one entry per call of `LTTA.predict` in this process."""
    calls = []
    original_predict = LTTA.predict

    def predict(method, batch):
        calls.append(batch)
        return original_predict(method, batch)

    monkeypatch.setattr(LTTA, "predict", predict)
    return calls


@pytest.fixture
def run_until_interrupt(run_cli, monkeypatch):
    """A function that starts a run, saves a checkpoint after each image, and interrupts it at the fifth."""
    original_conclude = LTTA.conclude

    def run(overrides):
        concluded_batches = []

        def conclude(method, batch, logits):
            original_conclude(method, batch, logits)
            concluded_batches.append(batch)
            if len(concluded_batches) == 5:
                raise SignalInterrupt(signal.SIGINT)

        with monkeypatch.context() as patch:
            patch.setattr("ltta.callbacks.checkpoint._MIN_SAVE_INTERVAL_SECONDS", 0)
            patch.setattr("ltta.callbacks.checkpoint._COMPUTE_TO_SAVE_TIME_RATIO", 0)
            patch.setattr(LTTA, "conclude", conclude)
            exit_code, output = run_cli("run", *overrides)
        assert exit_code == 128 + signal.SIGINT
        assert "To resume, rerun the command with output_dir=" in output
        return output

    return run


def wait_for_checkpoint(process, output_directory):
    while True:
        for checkpoint_path in output_directory.glob("streams/*/checkpoint.pt"):
            return checkpoint_path
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.05)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda value: value.name)
def test_resume_after_signal_matches_uninterrupted_run(
    stop_signal, run_cli, make_overrides, predict_calls, tmp_path, monkeypatch
):
    (tmp_path / "slow.py").write_text(SLOW_CALLBACK_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    overrides = make_overrides("+callbacks.slow=slow.SlowCallback")
    process = spawn_train_script(*overrides, DELAY_SECONDS="0.4", PYTHONPATH=os.pathsep.join(sys.path))
    checkpoint_path = wait_for_checkpoint(process, tmp_path / "out")

    process.send_signal(stop_signal)
    output, _ = process.communicate()

    assert process.returncode == (-signal.SIGKILL if stop_signal == signal.SIGKILL else 128 + stop_signal)
    assert "Traceback" not in output
    seen_count = load_state(checkpoint_path, CHECKPOINT_FORMAT)["parts"]["scores"]["seen"]
    assert 0 < seen_count < STREAM_LENGTH

    exit_code, output = run_cli("run", *overrides)

    assert exit_code == 0, output
    assert len(predict_calls) == STREAM_LENGTH - seen_count
    assert not checkpoint_path.exists()
    run_cli("run", *make_overrides(output_name="uninterrupted"))
    assert read_predictions(tmp_path / "out") == read_predictions(tmp_path / "uninterrupted") != {}


def test_corrupt_checkpoint_restarts_its_stream(run_cli, run_until_interrupt, make_overrides, tmp_path):
    run_until_interrupt(make_overrides())
    (checkpoint_path,) = tmp_path.glob("out/streams/*/checkpoint.pt")
    content = bytearray(checkpoint_path.read_bytes())
    content[200] ^= 1
    checkpoint_path.write_bytes(content)

    exit_code, output = run_cli("run", *make_overrides())

    assert exit_code == 0, output
    assert "is corrupt" in output
    run_cli("run", *make_overrides(output_name="uninterrupted"))
    assert read_predictions(tmp_path / "out") == read_predictions(tmp_path / "uninterrupted") != {}


@pytest.mark.parametrize("output_overrides", [[], ["output_dir='my results'"]], ids=["default", "with_space"])
def test_printed_advice_resumes_multirun(
    output_overrides, run_cli, run_until_interrupt, make_overrides, predict_calls, tmp_path
):
    overrides = ["-m", *(override for override in make_overrides("seeds=0,1") if "output_dir" not in override)]
    output = run_until_interrupt([*overrides, *output_overrides])
    predict_calls.clear()

    exit_code, output = run_cli("run", *overrides, *shlex.split(output.rpartition(" with ")[2]))

    assert exit_code == 0, output
    assert len(predict_calls) == 2 * STREAM_LENGTH - 4
    assert sorted(path.parent.name for path in tmp_path.rglob("results.csv")) == ["0", "1"]


def test_completed_streams_are_skipped(run_cli, make_overrides, predict_calls, tmp_path):
    run_cli("run", *make_overrides())
    expected_results = (tmp_path / "out/results.csv").read_text()

    exit_code, output = run_cli("run", *make_overrides())

    assert exit_code == 0, output
    assert len(predict_calls) == STREAM_LENGTH
    assert (tmp_path / "out/results.csv").read_text() == expected_results


def test_completed_gla_jobs_train_nothing(run_cli, make_overrides, tmp_path):
    arguments = ["run", "+exp=gla_many_shot", *make_overrides("gla.models=[linear_probe]", "gla.epochs=1")]
    run_cli(*arguments)
    shutil.rmtree(tmp_path / "out/models")
    shutil.rmtree(tmp_path / "out/priors")

    exit_code, output = run_cli(*arguments)

    assert exit_code == 0, output
    assert not (tmp_path / "out/models").exists()
    assert not (tmp_path / "out/priors").exists()


@pytest.mark.parametrize(
    ("override", "changed_key"),
    [
        ("method.eta=2", "ltta.eta"),
        ("~callbacks.prior", "callbacks.prior"),
        ("prompts=plain", "prompts"),
    ],
)
def test_different_settings_in_same_directory_are_rejected(override, changed_key, run_cli, make_overrides, tmp_path):
    run_cli("run", *make_overrides())
    expected_files = read_all_files(tmp_path / "out")

    exit_code, output = run_cli("run", *make_overrides(override))

    assert exit_code == 1
    assert f"different settings ({changed_key} " in output
    assert read_all_files(tmp_path / "out") == expected_files


@pytest.mark.parametrize("is_completed", [True, False], ids=["completed", "interrupted"])
def test_changed_image_is_rejected(is_completed, run_cli, run_until_interrupt, make_overrides, tmp_path):
    write_image_dataset(tmp_path / "custom")
    overrides = make_overrides("datasets=[custom]")
    if is_completed:
        run_cli("run", *overrides)
    else:
        run_until_interrupt(overrides)
    write_image(tmp_path / "custom/cat/0.png", seed=99)

    exit_code, output = run_cli("run", *overrides)

    assert exit_code == 1
    assert "other images" in output


def test_locked_directory_is_rejected(run_cli, make_overrides, tmp_path):
    with FileLock(tmp_path / "out/.lock"):
        exit_code, output = run_cli("run", *make_overrides())

    assert exit_code == 1
    assert "Another run" in output


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [("results.csv", "not from this run"), ("config.yaml", "not the configuration of a run")],
)
def test_foreign_file_is_not_overwritten(file_name, expected_message, run_cli, make_overrides, tmp_path):
    foreign_path = tmp_path / "out" / file_name
    foreign_path.parent.mkdir()
    foreign_path.write_text("written by another program")

    exit_code, output = run_cli("run", *make_overrides())

    assert exit_code == 1
    assert expected_message in output
    assert foreign_path.read_text() == "written by another program"


def test_auto_precision_keeps_recorded_precision_on_resume(run_cli, make_overrides, tmp_path, monkeypatch):
    run_cli("run", *make_overrides("max_images=2"))
    monkeypatch.setattr("ltta.encoders.precision._choose_cpu_precision", lambda *_: "bf16")

    exit_code, output = run_cli("run", *make_overrides("max_images=2", "seeds=[0,1]"))

    assert exit_code == 0, output
    assert [row["precision"] for row in read_csv(tmp_path / "out/results.csv")] == ["fp32", "fp32"]


def test_version_1_directory_keeps_its_cupl_templates(run_cli, make_overrides, tmp_path, monkeypatch):
    write_benchmark_dataset("caltech101", tmp_path / "data")
    with monkeypatch.context() as patch:
        patch.setattr("ltta.encoders.prompts._list_description_templates", lambda dataset: dataset.templates)
        run_cli("run", *make_overrides("datasets=[caltech101]"))
        run_cli("run", *make_overrides("datasets=[caltech101]", "seeds=[0,1,2]", output_name="expected"))
    write_yaml(tmp_path / "out/config.yaml", read_yaml(tmp_path / "out/config.yaml") | {"format": 1})

    # The first extension rewrites config.yaml in the current format, and the second one reads that.
    for seeds in ("seeds=[0,1]", "seeds=[0,1,2]"):
        exit_code, output = run_cli("run", *make_overrides("datasets=[caltech101]", seeds))
        assert exit_code == 0, output

    assert read_predictions(tmp_path / "out") == read_predictions(tmp_path / "expected")
