"""Runs on streams that change, that contain unknown images, or whose order a file gives."""

from statistics import fmean

import pytest
import torch
from sklearn.metrics import roc_auc_score

from ltta.callbacks.metrics import Scores
from ltta.experiment.grid import list_jobs
from ltta.experiment.resources import RunResources
from ltta.experiment.windows import compute_windows
from ltta.settings.compose import compose_settings

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import read_csv, write_image, write_image_dataset
from helpers.results import find_results


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    """The plots have their own tests, and would take most of the time here."""
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")


@pytest.fixture
def run_stream(run_cli, make_overrides, tmp_path):
    """A function that runs one stream with TDA, and returns its result and the rows of its predictions.csv."""

    def run(*overrides, output_name="out"):
        exit_code, output = run_cli("run", *make_overrides("method=tda", *overrides, output_name=output_name))
        assert exit_code == 0, output
        (result,) = find_results(tmp_path / output_name)
        (predictions_path,) = tmp_path.glob(f"{output_name}/streams/*/predictions.csv")
        return result, read_csv(predictions_path)

    return run


@pytest.fixture
def _write_other_datasets(tmp_path):
    """Write `sketches`, whose additional class shifts its labels, and `things`, which shares the class dog."""
    for label, class_name in enumerate(["ant", "cat", "dog", "red fox"]):
        for index in range(8):
            write_image(tmp_path / "sketches" / class_name / f"{index}.png", seed=(9, label, index))
    write_image_dataset(tmp_path / "things", class_names=("Dog", "chair"))


@pytest.mark.usefixtures("_write_other_datasets")
@pytest.mark.parametrize(
    ("name", "overrides", "expected_row_count"),
    [
        ("stream_frequency", ["method=auto"], 3),
        ("stream_corruption", ["method=ltta"], 3),
        ("stream_domain", ["domains=[drift:self+sketches]", "method=tda"], 1),
        ("stream_unknown", ["unknowns=[held_out:0.25,things:0.25]", "method=auto"], 2),
        ("stream_order", ["method=tda"], 1),
    ],
)
def test_stream_experiment_writes_one_row_per_job(
    name, overrides, expected_row_count, run_cli, make_overrides, tmp_path
):
    (tmp_path / "order.txt").write_text("dog/0.png\ncat/0.png")

    exit_code, output = run_cli("run", f"+exp={name}", *make_overrides("max_images=4", *overrides))

    assert exit_code == 0, output
    assert len(read_csv(tmp_path / "out/results.csv")) == expected_row_count


def test_mixed_batch_matches_batches_of_unmixed_streams(make_overrides, tmp_path):
    # A benchmark's images are decoded and cached differently from a custom dataset's.
    write_benchmark_dataset("eurosat", tmp_path / "data")
    shared_overrides = [f"data_root='{tmp_path / 'data'}'", "imbalances=[1]", "method=tpt", "method.partner=dinov2_s"]

    def load_streams(*overrides):
        settings = compose_settings(make_overrides(*shared_overrides, *overrides))
        jobs = list_jobs(settings, settings.datasets)
        return list(map(RunResources(settings, jobs).build_stream, jobs))

    unmixed_corruptions = "corruptions=[none,gaussian:0.3]"
    expected_batches = {}
    for stream in load_streams(unmixed_corruptions) + load_streams(unmixed_corruptions, "datasets=[eurosat]"):
        batches = stream.pipeline.batch_loader.load_batch(stream.images).split(1)
        for image, corruption, batch in zip(stream.images, stream.sample.corruptions, batches, strict=True):
            expected_batches[image.path, corruption] = batch

    (stream,) = load_streams("corruptions=[mix:none+gaussian:0.3]", "unknowns=[eurosat:0.25]")

    assert len(set(stream.transform_configs)) == 4
    assert stream.fill_cache() == 0
    batches = stream.load_batch(slice(None)).split(1)
    for image, corruption, batch in zip(stream.images, stream.sample.corruptions, batches, strict=True):
        torch.testing.assert_close(batch, expected_batches[image.path, corruption], rtol=0, atol=0)


@pytest.mark.usefixtures("_write_other_datasets")
def test_domain_switch_matches_classes_by_name(run_stream):
    result, predictions = run_stream("domains=[switch:self+sketches]", "imbalances=[1]")

    assert result.row.domain == "switch:self+sketches"
    assert result.change_points == [12]
    assert [row["source"] for row in predictions] == ["self"] * 12 + ["sketches"] * 12
    for row in predictions[12:]:
        assert row["path"].split("/")[:2] == ["sketches", row["label_name"].replace("_", " ")]


@pytest.mark.usefixtures("_write_other_datasets")
@pytest.mark.parametrize(
    ("source", "unknown_directory", "expected_classes"),
    [("held_out", "red_fox/", ["cat", "dog"]), ("things", "things/chair/", ["cat", "dog", "red_fox"])],
)
def test_unknown_images_count_only_in_detection_metrics(source, unknown_directory, expected_classes, run_stream):
    result, predictions = run_stream(f"unknowns=[{source}:0.25]")

    is_known = [row["label"] != "-1" for row in predictions]
    known_rows = [row for row in predictions if row["label"] != "-1"]
    assert is_known == [not row["path"].startswith(unknown_directory) for row in predictions]
    assert is_known.count(False) == round(0.25 * result.row.images)
    assert result.class_names == expected_classes
    assert sum(result.class_counts) == len(known_rows)
    assert result.row.accuracy == pytest.approx(100 * fmean(row["label"] == row["prediction"] for row in known_rows))
    for prefix, column in [("", "detection_score"), ("zero_shot_", "zero_shot_confidence")]:
        expected_auroc = 100 * roc_auc_score(is_known, [float(row[column]) for row in predictions])
        assert getattr(result.row, f"{prefix}auroc") == pytest.approx(expected_auroc, abs=1e-3)


def test_order_file_of_predictions_reproduces_run(run_stream, tmp_path):
    _, expected = run_stream("heads=[switch:label+flip]", "imbalances=[4]", output_name="first")
    (predictions_path,) = tmp_path.glob("first/streams/*/predictions.csv")

    result, actual = run_stream(f"orders=['file:{predictions_path}']", "imbalances=[1]")

    assert actual == expected
    assert result.row.encoded_images == 0


def test_edited_order_file_is_rejected_on_resume(run_stream, run_cli, make_overrides, tmp_path):
    (tmp_path / "order.txt").write_text("dog/0.png\ncat/0.png")
    run_stream("orders=[file:order.txt]")
    (tmp_path / "order.txt").write_text("cat/0.png\ndog/0.png")

    exit_code, output = run_cli("run", *make_overrides("method=tda", "orders=[file:order.txt]"))

    assert exit_code == 1
    assert "output_dir" in output


def test_unknown_axis_adds_streams_to_run(run_stream, run_cli, make_overrides, tmp_path):
    run_stream()

    exit_code, output = run_cli("run", *make_overrides("method=tda", "unknowns=[none,held_out:0.25]"))

    assert exit_code == 0, output
    assert "1 already completed" in output
    assert [row["unknown"] for row in read_csv(tmp_path / "out/results.csv")] == ["none", "held_out:0.25"]


@pytest.mark.usefixtures("_write_other_datasets")
@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        (["domains=[mix:self+things]"], "The domain things lacks 2 of the 3 classes"),
        (["domains=[mix:self+imagenet_sketch]"], "imagenet_sketch is not under data_root"),
        (["datasets=[sketches]", "unknowns=[sketches:0.1]"], "has no class that sketches lacks"),
        (["orders=[file:missing.txt]"], "missing.txt"),
    ],
)
def test_invalid_stream_input_is_rejected_before_any_output(
    overrides, expected_message, run_cli, make_overrides, tmp_path
):
    exit_code, output = run_cli("run", *make_overrides(*overrides))

    assert exit_code == 1
    assert expected_message in output
    assert not (tmp_path / "out").exists()


def test_windows_skip_unknown_images_and_end_at_stream_positions():
    labels = [0, 0, -1, 0, 0]
    scores, zero_shot_scores = (Scores(labels, num_classes=2, allow_unknown=True) for _ in range(2))
    scores.update(torch.eye(2)[[0, 0, 1, 1, 1]])
    zero_shot_scores.update(torch.eye(2)[[1, 0, 0, 0, 0]])

    assert compute_windows(scores, zero_shot_scores, window_size=2) == [
        {"images": 2, "accuracy": 100, "zero_shot_accuracy": 50},
        {"images": 4, "accuracy": 50, "zero_shot_accuracy": 100},
        {"images": 5, "accuracy": 0, "zero_shot_accuracy": 100},
    ]
