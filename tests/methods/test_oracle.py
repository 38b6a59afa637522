"""The option `class_counts="oracle"`: which methods receive the true counts, and how their results are marked."""

import pytest
import torch

import ltta
from ltta.errors import UserError
from ltta.methods.base import Method
from ltta.methods.ltta_official import LTTAOfficial
from ltta.methods.registry import create_method
from ltta.settings.method import list_methods, load_method_settings
from ltta.testing import check_method
from ltta.testing.synthetic import make_labelled_stream

from helpers.files import read_csv


class MostFrequentClass(Method):
    """Predicts the class with the highest true count, or class 1 if it has not received the counts."""

    def __init__(self, task, class_counts: str = "predicted"):
        super().__init__(task)
        self.counts = task.true_class_counts

    def predict(self, batch):
        return torch.eye(self.classes)[[1]] if self.counts is None else self.counts.float()[None]


@pytest.fixture
def task():
    return make_labelled_stream(num_images=1, num_classes=3)[0]


def test_no_built_in_method_is_an_oracle_by_default():
    assert [name for name in list_methods() if load_method_settings(name).is_oracle] == []


def test_only_oracle_receives_counts_of_listed_classes(task):
    labels = torch.tensor([0, 2, 0, -1, 3])

    oracle = load_method_settings(MostFrequentClass, class_counts="oracle").build(task, true_labels=labels)
    default_method = load_method_settings(MostFrequentClass).build(task, true_labels=labels)

    assert oracle.counts.tolist() == [2, 0, 1]
    assert default_method.counts is None


def test_oracle_without_labels_is_rejected(task):
    options = load_method_settings("ltta_official", class_counts="oracle").options

    with pytest.raises(UserError, match="class_counts=oracle, which needs the true labels"):
        create_method("ltta_official", task, class_counts="oracle")
    with pytest.raises(UserError, match=r"needs Task\.true_class_counts"):
        LTTAOfficial(task, **options)


def test_oracle_passes_contract_checks():
    check_method("ltta_official", class_counts="oracle")


def test_run_marks_only_oracle_results(run_cli, make_overrides, tmp_path):
    methods = "methods=[ltta_official,{name:ltta_official,label:counted,class_counts:oracle}]"

    exit_code, output = run_cli("run", *make_overrides(methods))

    assert exit_code == 0, output
    rows = read_csv(tmp_path / "out/results.csv")
    assert {row["method"]: row["oracle"] for row in rows} == {"ltta_official": "False", "counted": "True"}
    assert "counted (oracle)" in output


def test_evaluate_passes_stream_counts_and_marks_oracle_results():
    task, views, _ = make_labelled_stream(num_images=12, num_classes=3)
    labels = torch.arange(12) % 3
    dataset = ltta.EmbeddingDataset(views, labels, text_embeddings=task.text_embeddings)
    methods = [MostFrequentClass, {"name": MostFrequentClass, "label": "counted", "class_counts": "oracle"}]

    # The stream has 1, 2 and 4 images of the three classes.
    results = ltta.evaluate(methods, dataset, imbalances=4, heads="reversed")

    assert results["oracle"].tolist() == [False, True]
    assert results["accuracy"].tolist() == pytest.approx([100 * 2 / 7, 100 * 4 / 7], abs=0.01)


def test_label_command_rejects_oracle_before_loading_weights(run_cli, animal_dataset, tmp_path):
    arguments = ["--classes", "cat,dog", "--method", "ltta_official", "--set", "class_counts=oracle"]

    exit_code, output = run_cli("label", animal_dataset, *arguments, "--backbone", "local-dir:missing")

    assert exit_code != 0
    assert "class_counts=oracle, which needs the true labels" in output
    assert list(tmp_path.iterdir()) == []
