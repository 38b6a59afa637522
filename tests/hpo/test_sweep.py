import json
import signal
import time

import pytest

from ltta.experiment.run_manifest import RecordedDefaults
from ltta.hpo.splits import choose_data_splits
from ltta.settings.compose import compose_settings

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import read_csv, write_image_dataset
from helpers.processes import spawn_cli
from helpers.results import find_results

TIMEOUT_SECONDS = 200


def read_trials_without_timing(output_directory):
    rows = read_csv(output_directory / "trials.csv")
    return [{column: value for column, value in row.items() if column != "seconds"} for row in rows]


def read_predicted_paths(runs_directory):
    prediction_files = runs_directory.glob("*/streams/*/predictions.csv")
    return {row["path"] for file in prediction_files for row in read_csv(file)}


def wait_until_exists(path, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not path.exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)


def test_sweep_selects_and_evaluates_on_disjoint_images(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("sweep", "k", "--count", 3, *make_overrides("imbalances=[1]"), "--workers", 1)

    assert exit_code == 0, output
    assert "oracle" not in output
    trials = [(row["method.k"], row["status"]) for row in read_csv(tmp_path / "out/trials.csv")]
    assert trials == [("0.1", "ok"), ("0.2", "ok"), ("0.3", "ok")]
    selection_paths = read_predicted_paths(tmp_path / "out/trials")
    evaluation_paths = read_predicted_paths(tmp_path / "out/winner")
    assert len(selection_paths) == 6
    assert len(evaluation_paths) == 18
    assert selection_paths.isdisjoint(evaluation_paths)
    assert (tmp_path / "out/sensitivity.png").stat().st_size > 1000


def test_best_config_reproduces_evaluation_of_best_trial(run_cli, make_overrides, write_sweep_file, tmp_path):
    run_cli("sweep", write_sweep_file({"method.lambda1": {"value": 2}}), *make_overrides())

    exit_code, output = run_cli("run", "--config-dir", tmp_path / "out", "--config-name", "best", "output_dir=rerun")

    assert exit_code == 0, output
    (actual,) = read_csv(tmp_path / "rerun/results.csv")
    (expected,) = read_csv(tmp_path / "out/winner/0000/results.csv")
    assert actual["accuracy"] == expected["accuracy"]
    assert actual["ece"] == expected["ece"]


def test_selection_on_evaluation_streams_is_marked_oracle(run_cli, make_overrides, write_sweep_file, tmp_path):
    sweep_file = write_sweep_file({"method.eta": {"values": [1]}})

    _, output = run_cli("sweep", sweep_file, *make_overrides("split=test"))

    assert "ltta (oracle)" in output
    assert read_csv(tmp_path / "out/trials.csv")[0]["selected_on"] == "test (oracle)"
    assert "(oracle)" in (tmp_path / "out/winner/0000/report.html").read_text()


def test_selection_on_other_dataset_is_not_marked_oracle(run_cli, make_overrides, write_sweep_file, tmp_path):
    sweep_file = write_sweep_file({"method.eta": {"values": [1]}})
    other_dataset = write_image_dataset(tmp_path / "other")

    exit_code, output = run_cli("sweep", sweep_file, *make_overrides("split=test"), "--report-on", other_dataset)

    assert exit_code == 0, output
    assert "oracle" not in output


@pytest.mark.parametrize(("split", "expected"), [("val", ("rest", False)), ("test", ("test", True))])
def test_dataset_of_unknown_images_counts_as_shared(split, expected, make_overrides, tmp_path):
    evaluation_dataset, unknown_dataset = (write_image_dataset(tmp_path / name) for name in ("other", "unknown"))
    settings = compose_settings(make_overrides(f"split={split}", f"unknowns=['{unknown_dataset}:0.25']"))

    splits = choose_data_splits(settings, report_on=[str(evaluation_dataset)])

    assert (splits.evaluation_split, splits.is_oracle) == expected


def test_detection_metric_without_unknown_images_fails_before_any_trial(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("sweep", "k", "--metric", "auroc", *make_overrides())

    assert exit_code == 1
    assert "metric.name=auroc needs images of unknown classes" in output
    assert not (tmp_path / "out").exists()


def test_trials_and_winner_keep_precision_of_first_trial(run_cli, make_overrides, tmp_path, monkeypatch):
    directories = []
    monkeypatch.setattr(
        "ltta.experiment.resources.read_recorded_defaults", lambda path: directories.append(path) or RecordedDefaults()
    )

    exit_code, output = run_cli("sweep", "k", "--count", 1, *make_overrides())

    assert exit_code == 0, output
    assert directories == 2 * [tmp_path / "out/trials/0000"]


def test_sweep_records_failed_trial_and_continues(run_cli, make_overrides, write_sweep_file, tmp_path):
    sweep_file = write_sweep_file({"method.k": {"values": [7, 0.5]}})

    exit_code, output = run_cli("sweep", sweep_file, *make_overrides(), "--workers", 1)

    assert exit_code == 0, output
    rows = read_csv(tmp_path / "out/trials.csv")
    assert [row["status"] for row in rows] == ["failed", "ok"]
    assert "cannot be 7" in rows[0]["error"]


def test_rerun_retries_failed_trial_under_same_index(run_cli, make_overrides, write_sweep_file, tmp_path):
    arguments = ["sweep", write_sweep_file({"method.k": {"value": 0.5}}), *make_overrides()]
    # A directory at the path of the trial's log file makes the trial fail.
    log_path = tmp_path / "out/trials/0000/log.txt"
    log_path.mkdir(parents=True)
    run_cli(*arguments)
    assert json.loads((tmp_path / "out/trials/0000/trial.json").read_text())["status"] == "failed"
    log_path.rmdir()

    exit_code, output = run_cli(*arguments)

    assert exit_code == 0, output
    (row,) = read_csv(tmp_path / "out/trials.csv")
    assert (row["trial"], row["status"], row["error"]) == ("0", "ok", "")


def test_sweep_file_cannot_enable_logger(run_cli, make_overrides, write_sweep_file, tmp_path, monkeypatch):
    monkeypatch.setattr("wandb.init", lambda *_, **__: pytest.fail("The sweep file enabled W&B."))
    sweep_file = write_sweep_file({"method.k": {"value": 0.5}}, command=["logger=wandb", "logger.mode=online"])

    exit_code, output = run_cli("sweep", sweep_file, *make_overrides())

    assert exit_code == 0, output
    assert not list(tmp_path.glob("out/**/wandb"))


def test_sweep_rejects_directory_of_another_sweep(run_cli, make_overrides, write_sweep_file):
    run_cli("sweep", write_sweep_file({"method.k": {"value": 0.5}}), *make_overrides())

    exit_code, output = run_cli("sweep", write_sweep_file({"method.k": {"value": 0.9}}), *make_overrides())

    assert exit_code == 1
    assert "another sweep" in output


@pytest.mark.parametrize(
    ("parameters", "expected_message"),
    [
        ({"method.etaa": {"values": [1]}}, "Did you mean 'method.eta'"),
        ({"method.eta": {"min": 0, "max": 1}}, "requires a list of values for method.eta"),
        ({"method.eta": {"min": 2}}, "min=2, max=None"),
        ({"views": {"values": [1]}}, "The sweep sets views"),
        ({"split": {"values": ["test"]}}, "split cannot be swept"),
        ({"+corruptions": {"values": [["none"], ["fog"]]}}, "corruptions cannot be swept"),
        ({"datasets": {"values": [["eurosat"], ["dtd"]]}}, "datasets cannot be swept"),
        ({"name": {"values": ["a", "b"]}}, "name cannot be swept: its values give identical results"),
        ({"method.views": {"values": [1, 2]}}, "which views=2 overrides"),
        ({"methods": {"values": [["tda", "dota"]]}}, "one test-time method"),
    ],
)
def test_sweep_rejects_invalid_parameters(parameters, expected_message, run_cli, make_overrides, write_sweep_file):
    exit_code, output = run_cli("sweep", write_sweep_file(parameters), *make_overrides())

    assert exit_code == 1
    assert expected_message in output


def test_sweep_of_another_method_fails_once_before_any_trial(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("sweep", "eta", *make_overrides("method=tda"))

    assert exit_code == 1
    assert "invalid for method=tda" in output
    assert output.count("'method.eta'") == 1
    assert not (tmp_path / "out").exists()


def test_sweep_rejects_unknown_metric(run_cli, make_overrides):
    exit_code, output = run_cli("sweep", "eta", "--metric", "dataset", *make_overrides())

    assert exit_code == 1
    assert "metric.name cannot be 'dataset'" in output
    assert "tail_accuracy" in output


def test_sweep_selects_by_any_measured_column(run_cli, make_overrides, write_sweep_file, tmp_path):
    metric = {"name": "method_memory_mb", "goal": "minimize"}
    sweep_file = write_sweep_file({"method.capacity": {"values": [512, 2, 64]}}, metric=metric)

    exit_code, output = run_cli("sweep", sweep_file, *make_overrides("method=oga"), "--workers", 1)

    assert exit_code == 0, output
    assert "Best method_memory_mb on validation streams: method.capacity=2." in output
    assert all(float(row["method_memory_mb"]) > 0 for row in read_csv(tmp_path / "out/trials.csv"))


def test_sweep_file_accepts_null_environment_and_constant_datasets(
    run_cli, make_overrides, write_sweep_file, animal_dataset, tmp_path
):
    parameters = {"datasets": {"value": [str(animal_dataset)]}, "max_images": {"value": None}}
    sweep_file = write_sweep_file(parameters, command=["${env}", "MY_VARIABLE=1", "${interpreter}", "${program}"])
    overrides = [override for override in make_overrides() if not override.startswith("datasets=")]

    exit_code, output = run_cli("sweep", sweep_file, *overrides)

    assert exit_code == 0, output
    assert "Set them in the shell: MY_VARIABLE" in output
    (row,) = read_csv(tmp_path / "out/winner/0000/results.csv")
    assert (row["dataset"], row["max_images"]) == ("animals", "")


def test_best_config_keeps_swept_option_under_preset(run_cli, make_overrides, write_sweep_file, tmp_path):
    write_benchmark_dataset("pets", tmp_path / "data")
    overrides = make_overrides("datasets=[pets]", "preset=per_set", "imbalances=[1]")
    exit_code, output = run_cli("sweep", write_sweep_file({"method.lambda1": {"value": 12}}), *overrides)
    assert exit_code == 0, output

    exit_code, output = run_cli("run", "--config-dir", "out", "--config-name", "best", "output_dir=rerun")

    assert exit_code == 0, output
    (actual,) = find_results(tmp_path / "rerun")
    (expected,) = find_results(tmp_path / "out/winner")
    # The preset has lambda1=4 and lambda2=7 for this dataset.
    assert (actual.options["lambda1"], actual.options["lambda2"]) == (12, 7)
    assert actual.options == expected.options


def test_resumed_parallel_sweep_matches_serial_sweep(run_cli, make_overrides, write_sweep_file, tmp_path):
    sweep_file = write_sweep_file({"method.lambda1": {"min": 1.0, "max": 9.0}}, method="bayes")
    arguments = ["sweep", sweep_file, "--count", 10]
    process = spawn_cli(*arguments, "--workers", 2, *make_overrides(output_name="parallel"))
    wait_until_exists(tmp_path / "parallel/trials/0005", process)
    process.send_signal(signal.SIGKILL)
    killed_output, _ = process.communicate()
    assert process.returncode == -signal.SIGKILL, killed_output
    assert len(read_csv(tmp_path / "parallel/trials.csv")) >= 4

    for output_name in ("parallel", "serial"):
        exit_code, output = run_cli(*arguments, "--workers", 1, *make_overrides(output_name=output_name))
        assert exit_code == 0, output

    assert read_trials_without_timing(tmp_path / "parallel") == read_trials_without_timing(tmp_path / "serial")
