"""Sweeps with many trials, corrupt trial files, killed writers and dead workers."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import Mock

import pytest

from ltta.errors import UserError
from ltta.experiment.results import AGGREGATED_METRICS
from ltta.hpo import runner
from ltta.hpo.plan import SweepPlan, create_sweep_plan
from ltta.hpo.spec import SweepConfig
from ltta.hpo.trials import Trial
from ltta.hpo.workers import TrialExecutor

from helpers.files import read_csv, write_temporary_file


class InstantExecutor:
    """Gives every trial the same scores, and records the number of trials in each call."""

    def __init__(self):
        self.chunk_sizes = []

    def run(self, trial_runs):
        self.chunk_sizes.append(len(trial_runs))
        return (trial.with_scores(dict.fromkeys(AGGREGATED_METRICS, 50.0), seconds=1) for trial, _ in trial_runs)


@pytest.fixture
def plan(make_overrides, monkeypatch):
    """A random search whose trials have no settings and encode nothing."""
    monkeypatch.setattr(SweepPlan, "build_trial_settings", lambda *_: None)
    monkeypatch.setattr(runner, "precompute_embeddings", lambda _: None)
    monkeypatch.setattr(runner, "plot_sensitivity", lambda *_: None)
    monkeypatch.setattr("os.fsync", lambda _: None)
    sweep = SweepConfig(method="random", parameters={"method.eta": {"min": 0.0, "max": 1.0}})
    return create_sweep_plan(sweep, make_overrides())


def test_large_sweep_runs_in_chunks_and_throttles_its_table(plan, monkeypatch):
    executor = InstantExecutor()
    write_trials_csv = Mock(wraps=runner.write_trials_csv)
    monkeypatch.setattr(runner, "write_trials_csv", write_trials_csv)

    runner.run_sweep(plan, 199, executor)

    assert executor.chunk_sizes == [64, 64, 64, 7]
    assert write_trials_csv.call_count == 150
    assert len(read_csv(plan.output_directory / "trials.csv")) == 199


def test_rerun_samples_nothing_and_removes_temporary_files(plan, monkeypatch):
    expected_trials = runner.run_sweep(plan, 2, InstantExecutor())
    for name in ("sweep.yaml", "trials.csv", "best.yaml", "trials/0001/trial.json"):
        write_temporary_file(plan.output_directory / name)
    monkeypatch.delattr(runner, "suggest_parameters")

    assert runner.run_sweep(plan, 2, InstantExecutor()) == expected_trials
    assert not list(plan.output_directory.rglob(".*.draft"))


@pytest.mark.parametrize("changes", [{"number": 0}, {"values": {"method.etb": 1}}, {"scores": {"accuracy": 50}}])
def test_inconsistent_trial_file_is_reported(changes, plan):
    runner.run_sweep(plan, 2, InstantExecutor())
    path = plan.output_directory / "trials/0001/trial.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    with pytest.raises(UserError, match=r"0001.trial\.json is corrupt"):
        runner.run_sweep(plan, 2, InstantExecutor())


def test_worker_that_dies_while_starting_is_reported(monkeypatch):
    futures = []
    submit = ProcessPoolExecutor.submit
    monkeypatch.setattr(ProcessPoolExecutor, "submit", lambda *args: futures.append(submit(*args)) or futures[-1])
    other_processes = set(multiprocessing.active_children())

    with TrialExecutor(2, max_workers=2) as executor:
        for process in set(multiprocessing.active_children()) - other_processes:
            process.kill()
        assert futures[0].exception(timeout=60) is not None

        with pytest.raises(UserError, match="A worker died"):
            list(executor.run([(Trial(index=0, parameters={}), None)]))
