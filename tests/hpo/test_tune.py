import sys

import pytest

from helpers.files import read_csv
from helpers.results import find_results

METHOD_MODULE = "tuned_example"
METHOD_SOURCE = """
from ltta.methods.base import Method


class Scaled(Method):
    def __init__(self, task, scale: float = 1.0):
        super().__init__(task)
        self.scale = scale

    def predict(self, batch):
        if self.scale < 0:
            raise ValueError("negative scale")
        return self.zero_shot(batch.views[:, 0]) * self.scale
"""


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")
    monkeypatch.setattr("ltta.hpo.runner.plot_sensitivity", lambda *_: None)


@pytest.fixture
def external_method(tmp_path, monkeypatch):
    """The source file of the method `scaled`, whose config is in the directory `mine`."""
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "mine/method").mkdir(parents=True)
    (tmp_path / "mine/method/scaled.yaml").write_text(f"name: scaled\ntarget: {METHOD_MODULE}.Scaled\nscale: 1.0\n")
    source_path = tmp_path / f"mine/{METHOD_MODULE}.py"
    source_path.write_text(METHOD_SOURCE)
    yield source_path
    sys.modules.pop(METHOD_MODULE, None)


def read_paths(directory, pattern):
    return {row["path"] for file in directory.glob(f"{pattern}/streams/*/predictions.csv") for row in read_csv(file)}


def test_tune_gives_methods_equal_budget_and_compares_best_trials(run_cli, make_overrides, tmp_path):
    overrides = make_overrides("methods=[zero_shot,tda,dota]", "imbalances=[1]", "views=1")

    exit_code, output = run_cli("tune", *overrides, "--count", 3, "--metric", "ece", "--workers", 1)

    assert exit_code == 0, output
    directory = tmp_path / "out"
    assert "Tuning: minimize ece on validation streams" in output
    assert "Tuning: minimize ece on validation streams" in (directory / "report.html").read_text()
    budgets = [(row["method"], row["trials"]) for row in read_csv(directory / "tables/tuning.csv")]
    assert budgets == [("zero_shot", "0"), ("tda", "3"), ("dota", "3")]
    rows = read_csv(directory / "results.csv")
    assert [(row["method"], row["split"]) for row in rows] == [("zero_shot", "rest"), ("tda", "rest"), ("dota", "rest")]
    assert [row["method"] for row in read_csv(directory / "tables/benchmark_1.csv")] == ["zero-shot", "tda", "dota"]

    trials = read_csv(directory / "sweeps/tda/trials.csv")
    assert (trials[0]["method.alpha"], trials[0]["method.beta"]) == ("4.0", "8.0")
    (winner,) = find_results(directory / "sweeps/tda/winner")
    assert winner.options["alpha"] == float(min(trials, key=lambda row: float(row["ece"]))["method.alpha"])
    assert read_paths(directory, "sweeps/*/trials/*").isdisjoint(read_paths(directory, "sweeps/*/winner/*"))


def test_tune_resumes_extends_and_ignores_trials_beyond_budget(run_cli, make_overrides, tmp_path):
    run_cli("tune", *make_overrides("methods=[tda]"), "--count", 3, "--workers", 1)
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/sweeps/**/summary.json")}

    exit_code, output = run_cli("tune", *make_overrides("methods=[tda,lame]"), "--count", 1, "--workers", 1)

    assert exit_code == 0, output
    assert len(modification_times) == 4
    assert all(path.stat().st_mtime_ns == time for path, time in modification_times.items())
    rows = read_csv(tmp_path / "out/tables/tuning.csv")
    assert [(row["trials"], row["best trial"]) for row in rows] == [("1", "0"), ("1", "0")]

    exit_code, output = run_cli("tune", *make_overrides("methods=[dota]"), "--metric", "ece")

    assert exit_code == 1
    assert "was accuracy, is now ece" in output


def test_tune_runs_external_method_in_workers_and_rejects_edited_source(
    run_cli, make_overrides, write_sweep_file, external_method, tmp_path
):
    # The default is outside the search space, and the count needs a second batch.
    write_sweep_file({"method.scale": {"values": [0.01, 0.02]}}, name="mine/sweeps/scaled.yaml")
    arguments = ["tune", "--config-dir", "mine", *make_overrides("methods=[scaled]"), "--count", 5, "--workers", 2]

    exit_code, output = run_cli(*arguments)

    assert exit_code == 0, output
    trials = read_csv(tmp_path / "out/sweeps/scaled/trials.csv")
    assert [row["status"] for row in trials] == ["ok"] * 5
    assert trials[0]["method.scale"] == "1.0"
    exit_code, output = run_cli("run", "--config-dir", "out/sweeps/scaled", "--config-name", "best")
    assert exit_code == 0, output

    external_method.write_text(METHOD_SOURCE.replace("* self.scale", "/ self.scale"))
    del sys.modules[METHOD_MODULE]
    exit_code, output = run_cli(*arguments)

    assert exit_code == 1
    assert "the source code of method=scaled changed" in output


def test_sweep_runs_external_method_from_command_of_sweep_file(
    run_cli, make_overrides, write_sweep_file, external_method
):
    sweep_file = write_sweep_file({"method.scale": {"value": 2}}, command=["--config-dir", "mine", "method=scaled"])

    exit_code, output = run_cli("sweep", sweep_file, *make_overrides())

    assert exit_code == 0, output
    assert "method.scale=2" in output


def test_tune_reports_other_methods_if_one_fails(run_cli, make_overrides, write_sweep_file, external_method, tmp_path):
    space_path = write_sweep_file({"method.scale": {"value": -2}}, command=["method.scale=-1"])
    overrides = make_overrides("methods=[scaled,tda]")

    exit_code, output = run_cli(
        "tune", "--config-dir", "mine", *overrides, "--space", f"scaled={space_path}", "--count", 1
    )

    assert exit_code == 1
    assert "1 of 2 methods failed" in output
    assert [row["method"] for row in read_csv(tmp_path / "out/results.csv")] == ["tda"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["methods=[tda,sar]"], "method=sar has no search space"),
        (["methods=[tda]", "preset=per_set"], "Remove preset"),
        (["methods=[tda]", "--space", "dota=sweep.yaml"], "Add dota to methods"),
        (["methods=[tda]", "--space", "tda=missing.yaml"], "There is no sweep file missing.yaml"),
        (["methods=[tda]", "--space", "tda=sweep.yaml"], "searches only method.* keys"),
        (["methods=[tda]", "--space", "tda=unknown.yaml"], "invalid for method=tda"),
        (["methods=[tda]", "--count", 10_001], "the limit is 10,000"),
    ],
)
def test_tune_rejects_invalid_input_before_writing(
    arguments, expected_message, run_cli, make_overrides, write_sweep_file, tmp_path
):
    write_sweep_file({"prompts": {"values": ["plain", "cupl"]}})
    write_sweep_file({"method.eta": {"values": [1, 2]}}, name="unknown.yaml")

    exit_code, output = run_cli("tune", *make_overrides(), *arguments)

    assert exit_code == 1
    assert expected_message in output
    assert not (tmp_path / "out").exists()
