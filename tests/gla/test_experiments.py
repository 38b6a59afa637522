"""The `gla_*` experiments from end to end, on tiny datasets and a tiny random backbone."""

import json
from unittest.mock import Mock

import pytest
from torch.testing import assert_close

from ltta.data.label_prior import LabelPrior
from ltta.errors import UserError
from ltta.gla.model import ENCODER_FILE, load_trained_model

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import read_csv, write_image, write_image_dataset

LONG_TAIL_MODELS = {"erm", "lws", "logit_adjustment", "balanced_softmax", "ballad"}


@pytest.fixture
def run_gla_experiment(run_cli, make_overrides, tmp_path, monkeypatch):
    """A function that runs an experiment, without its slow plots, and returns the rows of results.csv."""
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")

    def run(experiment, *overrides, output_name="out"):
        all_overrides = make_overrides("imbalances=[1]", "views=1", *overrides, output_name=output_name)
        exit_code, output = run_cli("run", f"+exp={experiment}", *all_overrides)
        assert exit_code == 0, output
        return read_csv(tmp_path / output_name / "results.csv")

    return run


@pytest.fixture
def split_dataset(tmp_path):
    """A dataset in which class c has no training images, and class a has no validation images."""
    directory = tmp_path / "set"
    for split, class_names in {"train": "ab", "val": "bc", "test": "abc"}.items():
        for label, class_name in enumerate(class_names):
            for index in range(4):
                write_image(directory / split / class_name / f"{index}.png", seed=(len(split), label, index))
    return directory


def read_gla_predictions(output_directory, model_name):
    """Return the class that GLA predicts with `model_name`, by image path."""
    (summary_path,) = [
        path
        for path in output_directory.glob("streams/*_gla_*/summary.json")
        if json.loads(path.read_text())["row"]["model"] == model_name
    ]
    return {row["path"]: row["prediction_name"] for row in read_csv(summary_path.with_name("predictions.csv"))}


def swap_directories(first, second):
    temporary_path = first.rename(first.with_name("temporary"))
    second.rename(first)
    temporary_path.rename(second)


def test_few_shot_experiment_has_one_row_per_classifier_and_shot_count(run_gla_experiment):
    method_names = ["zero_shot", "debiased_zero_shot", "prompt", "ensemble", "gla"]

    rows = run_gla_experiment("gla_few_shot", "shots=[1,2]", "gla.epochs=3")

    expected = [(shots, name) for shots in ("1", "2") for name in method_names]
    assert [(row["shots"], row["method"]) for row in rows] == expected
    assert rows[0]["accuracy"] == rows[0]["zero_shot_accuracy"]


@pytest.mark.parametrize(
    ("experiment", "lr", "expected_models", "labelling_model"),
    [
        ("gla_many_shot", 1e-3, {"linear_probe", "end_to_end"}, "end_to_end"),
        ("gla_long_tail", 1e-4, LONG_TAIL_MODELS, "lws"),
    ],
)
def test_models_train_and_label_like_their_experiment(
    experiment, lr, expected_models, labelling_model, run_gla_experiment, run_cli, animal_dataset, tmp_path
):
    rows = run_gla_experiment(experiment, "gla.epochs=6", f"gla.lr={lr}", "gla.imbalance=2")

    assert {row["model"] for row in rows if row["method"] == "gla"} == expected_models
    for model_name in expected_models:
        (directory,) = tmp_path.glob(f"out/models/*_{model_name}_*")
        model = load_trained_model(directory)
        assert model.losses[5] < model.losses[0]
        assert model.tunes_encoder == (model_name != "linear_probe")
        assert (directory / ENCODER_FILE).exists() == model.tunes_encoder

    (directory,) = tmp_path.glob(f"out/models/*_{labelling_model}_*")
    exit_code, output = run_cli("label", animal_dataset, "--model", directory, "--cache-dir", tmp_path / "cache")

    assert exit_code == 0, output
    labels = {row["path"]: row["label"] for row in read_csv(tmp_path / "labels.csv")}
    expected = read_gla_predictions(tmp_path / "out", labelling_model)
    assert expected
    assert {path: labels[path] for path in expected} == expected


def test_models_are_finite_and_independent_of_test_labels(run_gla_experiment, split_dataset, tmp_path):
    overrides = ("gla.encoder=frozen", "gla.epochs=2", "datasets=[set]")
    run_gla_experiment("gla_long_tail", *overrides)
    swap_directories(split_dataset / "test/a", split_dataset / "test/b")

    run_gla_experiment("gla_long_tail", *overrides, output_name="swapped")

    model_directories = list(tmp_path.glob("out/models/*"))
    assert len(model_directories) == len(LONG_TAIL_MODELS)
    for directory in model_directories:
        expected = load_trained_model(directory).get_heads("gla")
        actual = load_trained_model(tmp_path / "swapped/models" / directory.name).get_heads("gla")
        assert_close(actual, expected, atol=0, rtol=0)
        assert all(tensor.isfinite().all() for head in actual for tensor in head)


def test_failed_training_is_not_repeated_for_dependent_jobs(run_cli, make_overrides, monkeypatch):
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")
    train_classifier = Mock(side_effect=UserError("Training diverged."))
    monkeypatch.setattr("ltta.gla.finetuning.train_classifier", train_classifier)
    overrides = make_overrides("imbalances=[1]", "views=1", "gla.encoder=frozen", "gla.models=[erm,lws]")

    exit_code, output = run_cli("run", "+exp=gla_long_tail", *overrides)

    assert exit_code == 1
    assert "4 of 6 streams failed" in output
    assert train_classifier.call_count == 1


def test_resume_rejects_changed_training_images(run_gla_experiment, run_cli, make_overrides, split_dataset):
    run_gla_experiment("gla_zero_shot", "datasets=[set]")
    write_image(split_dataset / "train/a/0.png", seed=99)
    overrides = make_overrides("imbalances=[1]", "views=1", "datasets=[set]")

    exit_code, output = run_cli("run", "+exp=gla_zero_shot", *overrides)

    assert exit_code != 0
    assert "other images" in output


def test_label_prior_matches_classes_by_normalized_name():
    prior = LabelPrior(backbone="any", temperature=2, class_names=["a", "Sea_lion", "c"], log_prior=[-1, -3, -9])

    assert prior.compute_logit_bias(["sea lion", "a"]) == [2, -2]


def test_saved_prior_applies_to_run_and_label(
    run_gla_experiment, run_cli, make_overrides, animal_dataset, tiny_backbone, tmp_path
):
    run_gla_experiment("gla_zero_shot")
    (prior_path,) = tmp_path.glob("out/priors/*.json")
    # Subtracting this prior makes "dog" the prediction for every image.
    prior_path.write_text(json.dumps(json.loads(prior_path.read_text()) | {"log_prior": [0, -500, 0]}))

    exit_code, output = run_cli("run", *make_overrides("method=tda", f"prior='{prior_path}'", output_name="tda"))

    assert exit_code == 0, output
    assert "tda (from " in output
    (predictions_path,) = tmp_path.glob("tda/streams/*/predictions.csv")
    assert {row["prediction_name"] for row in read_csv(predictions_path)} == {"dog"}

    exit_code, output = run_cli(
        "label", animal_dataset, "--classes", "cat,dog,red fox", "--backbone", tiny_backbone, "--prior", prior_path
    )

    assert exit_code == 0, output
    assert {row["label"] for row in read_csv(tmp_path / "labels.csv")} == {"dog"}


def test_run_rejects_prior_without_all_classes(run_cli, make_overrides, tiny_backbone, tmp_path):
    prior_path = tmp_path / "prior.json"
    LabelPrior(backbone=tiny_backbone, temperature=1, class_names=["cat", "dog"], log_prior=[-1, -1]).save(prior_path)

    exit_code, output = run_cli("run", *make_overrides(f"prior='{prior_path}'"))

    assert exit_code != 0
    assert "lacks 1 of the 3 classes" in output


def test_model_is_evaluated_on_variant_with_fewer_classes(run_gla_experiment, tmp_path):
    write_benchmark_dataset("pets", tmp_path / "data")
    write_image_dataset(tmp_path / "data/sketches", images_per_class=2, class_names=("ant", "sea_lion"))

    rows = run_gla_experiment(
        "gla_many_shot", "datasets=[pets]", "+gla.variants.pets=[sketches]", "gla.models=[linear_probe]"
    )

    actual = [(row["dataset"], row["images"]) for row in rows if row["method"] == "gla"]
    assert actual == [("pets", "6"), ("sketches", "4")]
    assert len(list(tmp_path.glob("out/models/*"))) == 1
