import os
import signal
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import submitit
from submitit.core.utils import UncompletedJobError

from ltta.errors import UserError
from ltta.experiment.requeue import requeue_on_signal

from helpers.files import read_csv, read_predictions
from helpers.processes import spawn_train_script

# This callback changes no result. It records each batch, and sends its process the next of `SIGNALS` at the third.
SIGNAL_CALLBACK_SOURCE = """
import os
import signal
from pathlib import Path

import lightning

import ltta.callbacks.checkpoint

ltta.callbacks.checkpoint._MIN_SAVE_INTERVAL_SECONDS = 0
ltta.callbacks.checkpoint._COMPUTE_TO_SAVE_TIME_RATIO = 0
SIGNALS = [signal.SIGTERM, signal.SIGUSR2]


class SignalCallback(lightning.Callback):
    def on_test_batch_start(self, trainer, module, batch, batch_idx):
        directory = Path(__file__).parent
        pending_signals = [number for number in SIGNALS if not (directory / number.name).exists()]
        if batch_idx == 2 and pending_signals:
            (directory / pending_signals[0].name).touch()
            os.kill(os.getpid(), pending_signals[0])
        with (directory / "batches.txt").open("a") as file:
            file.write("batch\\n")
"""


@pytest.fixture
def install_submitit_handler(monkeypatch):
    """A function that installs a stand-in for submitit's handler of the timeout signal, in a simulated Slurm job."""
    original_handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR2)}
    environment = SimpleNamespace(cluster="slurm", job_id="1", paths=SimpleNamespace(folder="logs"))
    monkeypatch.setattr(submitit, "JobEnvironment", Mock(USR_SIG="USR2", return_value=environment))

    def install(handler, slurm_state):
        monkeypatch.setattr(
            submitit, "SlurmJob", lambda *_: SimpleNamespace(get_info=lambda mode: {"State": slurm_state})
        )
        signal.signal(signal.SIGUSR2, handler)

    yield install
    for number, handler in original_handlers.items():
        signal.signal(number, handler)


def test_report_merges_streams_of_joblib_jobs(run_cli, make_overrides, tmp_path):
    launcher_overrides = ["hydra/launcher=joblib", f"hydra.sweep.dir='{tmp_path / 'launcher'}'"]
    process = spawn_train_script("-m", *launcher_overrides, *make_overrides("seeds=0,1"))
    launcher_output, _ = process.communicate()
    assert process.returncode == 0, launcher_output

    exit_code, output = run_cli("report", tmp_path / "out", "--out", "merged")

    assert exit_code == 0, output
    assert [row["seed"] for row in read_csv(tmp_path / "merged/results.csv")] == ["0", "1"]


def test_submitit_job_resumes_after_sigterm_and_timeout_signal(run_cli, make_overrides, tmp_path):
    (tmp_path / "signals.py").write_text(SIGNAL_CALLBACK_SOURCE)
    overrides = make_overrides("max_images=8", "+callbacks.signals._target_=signals.SignalCallback")
    launcher_overrides = ["hydra/launcher=submitit_local", f"hydra.sweep.dir='{tmp_path / 'launcher'}'"]

    process = spawn_train_script(
        "-m", *launcher_overrides, *overrides, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])
    )
    launcher_output, _ = process.communicate()

    assert process.returncode == 0, launcher_output
    assert (tmp_path / "SIGUSR2").exists()
    assert len((tmp_path / "batches.txt").read_text().splitlines()) == 8
    run_cli("run", *make_overrides("max_images=8", output_name="uninterrupted"))
    assert read_predictions(tmp_path / "out/0") == read_predictions(tmp_path / "uninterrupted") != {}


def test_cancelled_slurm_job_is_not_requeued(install_submitit_handler):
    install_submitit_handler(lambda *_: pytest.fail("the job was requeued"), slurm_state="CANCELLED by 1000")

    with pytest.raises(UserError, match="was cancelled"), requeue_on_signal():
        signal.raise_signal(signal.SIGTERM)


def test_last_timeout_stops_job_with_remedy(install_submitit_handler):
    def reject_requeue(*_):
        raise UncompletedJobError("Job not requeued because: timed-out too many times.")

    install_submitit_handler(reject_requeue, slurm_state="RUNNING")

    with pytest.raises(UserError, match="max_num_timeout"), requeue_on_signal():
        signal.raise_signal(signal.SIGUSR2)


@pytest.mark.parametrize("override", ["device=[0,1]", "+trainer.devices=2", "device='cuda:0,1'"])
def test_run_rejects_multiple_devices(override, run_cli, make_overrides):
    exit_code, output = run_cli("run", *make_overrides(override))

    assert exit_code == 1
    assert "cannot be split" in output
