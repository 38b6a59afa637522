"""The label `(none)`, and the switch between open-set and closed-set labelling."""

import json
import shutil

import pytest
import torch
from PIL import Image

from ltta import EmbeddingDataset, Labeller, UserError, evaluate
from ltta.data.custom import load_custom_dataset
from ltta.methods.base import Method

from helpers.files import read_csv, write_image, write_image_dataset
from helpers.label_tables import read_records, read_user_labels, replace_text, set_cells
from helpers.synthetic import make_synthetic_stream

CLASS_NAMES = ["cat", "dog", "red fox"]


class FixedRejection(Method):
    """Reserves a constant probability for no listed class, and records its examples."""

    def __init__(self, task, none_probability: float = 0.8):
        super().__init__(task)
        self.none_probability = none_probability if task.open_set else 0.0
        self.example_labels = []

    def predict(self, batch):
        return self.zero_shot(batch.views[:, 0])

    def compute_probabilities(self, logits):
        return (1 - self.none_probability) * logits.softmax(1)

    def add_labelled_examples(self, batch, labels):
        self.example_labels += labels.tolist()

    def inherit_memory(self, previous, new_class_indices):
        pass


class NoRejection(FixedRejection):
    compute_probabilities = Method.compute_probabilities


@pytest.fixture
def make_labeller(tiny_backbone, tmp_path):
    def make(method=FixedRejection, **options):
        return Labeller(CLASS_NAMES, method=method, backbone=tiny_backbone, cache_dir=tmp_path / "cache", **options)

    return make


@pytest.fixture
def embeddings():
    return make_synthetic_stream(num_images=4, num_views=1)[1][:, 0]


@pytest.fixture
def table_path(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def run_label_command(run_cli, tiny_backbone, tmp_path):
    """A function that labels `photos` with `FixedRejection`, checks the exit code and returns the output."""
    write_image_dataset(tmp_path / "photos", images_per_class=2)
    (tmp_path / "configs/method").mkdir(parents=True)
    (tmp_path / "configs/method/rejecting.yaml").write_text(f"name: rejecting\ntarget: {__name__}.FixedRejection\n")

    def run(*arguments, classes="cat,dog,red fox", expected_exit_code=0):
        model_arguments = ["--backbone", tiny_backbone, "--config-dir", "configs", "--method", "rejecting"]
        exit_code, output = run_cli("label", "photos", "--classes", classes, *model_arguments, *arguments)
        assert exit_code == expected_exit_code, output
        return output

    return run


def get_example_labels(labeller):
    return labeller._session._fitted_predictor.method.example_labels


def read_label_set(table_path):
    return {record["label"] for record in read_records(table_path).values()}


def test_label_rejects_above_half_and_lists_best_classes(make_labeller, embeddings):
    closed_set_label = make_labeller(closed_set=True).label(embeddings[0])

    label = make_labeller().label(embeddings[0])

    assert (label.name, label.confidence) == ("(none)", pytest.approx(0.8))
    assert len(label.runners_up) == 2
    assert label.runners_up[0] == (closed_set_label.name, pytest.approx(0.2 * closed_set_label.confidence))
    assert label.zero_shot == closed_set_label.name


def test_label_scales_confidence_below_half(make_labeller, embeddings):
    closed_set_label = make_labeller(closed_set=True).label(embeddings[0])

    label = make_labeller(settings={"none_probability": 0.4}).label(embeddings[0])

    assert (label.name, label.confidence) == (closed_set_label.name, pytest.approx(0.6 * closed_set_label.confidence))


@pytest.mark.parametrize(
    ("options", "expected_examples"),
    [({}, [-1, 1]), ({"closed_set": True}, [1]), ({"method": NoRejection}, [1])],
)
def test_teach_none_reaches_only_a_rejecting_method(options, expected_examples, make_labeller, embeddings):
    labeller = make_labeller(**options)

    labeller.teach(embeddings[:2], ["(None)", "dog"])

    assert sorted(get_example_labels(labeller)) == expected_examples
    assert [label[:2] for label in labeller.label(embeddings[:2])] == [("(none)", 1), ("dog", 1)]


def test_rename_class_to_none_relearns_its_corrections(make_labeller, embeddings):
    labeller = make_labeller()
    labeller.correct(embeddings[0], "dog")

    labeller.rename_class("dog", "(NONE)")
    labeller.label(embeddings)

    assert labeller.classes == ["cat", "red fox"]
    assert list(labeller.get_corrections().values()) == ["(none)"]
    assert get_example_labels(labeller) == [-1]


def test_load_keeps_or_switches_mode(make_labeller, embeddings, tmp_path):
    labeller = make_labeller(closed_set=True)
    labeller.correct(embeddings[0], "(none)")
    labeller.save(tmp_path / "state")

    unchanged = Labeller.load(tmp_path / "state", method=FixedRejection)
    switched = Labeller.load(tmp_path / "state", method=FixedRejection, closed_set=False)

    assert unchanged.label(embeddings[1]).name in CLASS_NAMES
    assert switched.label(embeddings)[1].name == "(none)"
    assert get_example_labels(switched) == [-1]
    switched.save(tmp_path / "state")
    assert not Labeller.load(tmp_path / "state", method=FixedRejection).closed_set


def test_invalid_arguments_raise(make_labeller):
    with pytest.raises(UserError, match="cannot be a class name"):
        make_labeller().add_classes("(None)")
    with pytest.raises(UserError, match="closed_set must be True or False"):
        make_labeller(closed_set="no")


@pytest.mark.parametrize("closed_set", [False, True])
def test_auto_keeps_none_corrections_through_class_changes(closed_set, make_labeller, animal_dataset):
    labeller = make_labeller("auto", closed_set=closed_set)
    image = Image.open(animal_dataset / "cat/0.png")
    labeller.label(animal_dataset)

    labeller.teach(image, "(none)")
    labeller.add_classes("owl")
    assert labeller.label(image, learn=False)[:2] == ("(none)", 1)

    labeller.withdraw(image)
    assert labeller.get_corrections() == {}


def test_command_writes_none_to_all_outputs(run_label_command, tmp_path):
    output = run_label_command("--out", "labels.jsonl")

    records = [json.loads(line) for line in (tmp_path / "labels.jsonl").read_text().splitlines()]
    assert {(record["label"], record["confidence"]) for record in records} == {("(none)", 0.8)}
    assert "labelled (none): 6." in output
    assert "Most common" not in output
    assert "(none) <small>6 of 6</small>" in (tmp_path / "labels.html").read_text()


def test_command_stores_and_switches_mode(run_label_command, table_path):
    steps = [([], True), ([], True), (["--closed-set"], False), ([], False), (["--no-closed-set"], True)]
    for options, expects_none in steps:
        run_label_command("--state", "state", *options)

        assert ("(none)" in read_label_set(table_path)) is expects_none


@pytest.mark.parametrize("state_arguments", [[], ["--state", "state"]])
def test_command_reads_none_from_table_and_examples(state_arguments, run_label_command, table_path, tmp_path):
    arguments = [*state_arguments, "--set", "none_probability=0.1"]
    run_label_command(*arguments)
    set_cells(table_path, "label", {"cat/0.png": "(NONE)", "cat/1.png": "(None)"})
    (tmp_path / "examples/(none)").mkdir(parents=True)
    shutil.copy(tmp_path / "photos/dog/0.png", tmp_path / "examples/(none)")

    output = run_label_command(*arguments, "--examples", "examples")

    assert read_user_labels(table_path) == dict.fromkeys(["cat/0.png", "cat/1.png", "dog/0.png"], "(none)")
    assert "Inactive" not in output


def test_command_takes_replaced_none_for_corrections(run_label_command, table_path):
    run_label_command("--state", "state")
    replace_text(table_path, "(none)", "owl", column="label")

    run_label_command("--state", "state", classes="cat,dog,owl,red fox")

    assert list(read_user_labels(table_path).values()) == ["owl"] * 6


def test_command_renames_class_to_none(run_label_command, table_path):
    run_label_command("--state", "state")
    set_cells(table_path, "label", {"cat/0.png": "dog"})
    run_label_command("--state", "state")

    run_label_command("--state", "state", "--rename", "dog=(None)", classes="cat,red fox")

    assert read_user_labels(table_path) == {"cat/0.png": "(none)"}


def test_command_rejects_none_as_class(run_label_command):
    assert "cannot be a class name" in run_label_command(classes="cat,dog,(None)", expected_exit_code=1)
    assert "cannot rename (none)" in run_label_command("--rename", "(none)=cat", expected_exit_code=1)


def test_dataset_leaves_out_none(run_label_command, table_path, tmp_path):
    run_label_command()
    set_cells(table_path, "label", {"cat/0.png": "cat", "dog/0.png": "dog", "dog/1.png": "(None)"})
    write_image(tmp_path / "photos/(none)/0.png", seed=9)

    from_table = load_custom_dataset(table_path)
    from_directory = load_custom_dataset(tmp_path / "photos")

    assert (from_table.class_names, len(from_table.paths)) == (["cat", "dog"], 2)
    assert (len(from_directory.class_names), len(from_directory.paths)) == (3, 6)


def test_evaluate_is_open_set_only_with_unknowns():
    # Zero-shot is right with a confidence of 1, so the calibration error is the reserved probability.
    labels = torch.arange(5).repeat(10)
    dataset = EmbeddingDataset(torch.eye(5)[labels], labels, text_embeddings=torch.eye(5))

    results = evaluate(FixedRejection, dataset, unknowns=["none", "held_out:0.2"])

    assert results["ece"].tolist() == pytest.approx([0, 80], abs=0.01)


@pytest.mark.usefixtures("run_label_command")
@pytest.mark.parametrize(("unknown", "is_open_set"), [("none", False), ("held_out:0.25", True)])
def test_run_is_open_set_only_with_unknowns(unknown, is_open_set, run_cli, make_overrides, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")

    overrides = make_overrides("method=rejecting", f"unknowns=[{unknown}]")
    exit_code, output = run_cli("run", "--config-dir", "configs", *overrides)

    assert exit_code == 0, output
    (predictions_path,) = tmp_path.glob("out/streams/*/predictions.csv")
    assert (max(float(row["confidence"]) for row in read_csv(predictions_path)) < 0.21) is is_open_set
