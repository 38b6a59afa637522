from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from ltta import Batch, EmbeddingDataset, Method, Task, UserError, create_method, evaluate
from ltta.testing.synthetic import make_labelled_stream, run_method

METRIC_COLUMNS = ["accuracy", "macro_f1", "ece", "tail_accuracy", "zero_shot_accuracy", "zero_shot_ece"]


class ConstantClass(Method):
    def __init__(self, task: Task, class_index: int = 0) -> None:
        super().__init__(task)
        self.class_index = class_index

    def predict(self, batch: Batch) -> torch.Tensor:
        return torch.eye(self.classes)[self.class_index].expand(len(batch.views), -1)


@pytest.fixture
def evaluate_tiny(tiny_backbone, tmp_path):
    def run(methods, data, **arguments):
        return evaluate(methods, data, backbone=tiny_backbone, cache_dir=tmp_path / "cache", **arguments)

    return run


@pytest.fixture(scope="module")
def embedding_dataset():
    task, embeddings, labels = make_labelled_stream(num_images=80, num_classes=4, num_views=3)
    return EmbeddingDataset(embeddings, labels, text_embeddings=task.text_embeddings)


def test_directory_gives_same_rows_as_command(evaluate_tiny, animal_dataset, run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", *make_overrides("methods=[ltta,auto,lame]", "seeds=[0,1]"))
    assert exit_code == 0, output
    expected = pd.read_csv(tmp_path / "out/results.csv")

    actual = evaluate_tiny(["ltta", "auto", "lame"], animal_dataset, imbalances=2, seeds=range(2), views=2)

    columns = actual.columns.drop(["seconds", "method_memory_mb"])
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False, atol=1e-4)


@pytest.mark.parametrize(
    ("axis", "value"), [("heads", "drift:size+flip"), ("unknowns", "held_out:0.25"), ("orders", "file:order.txt")]
)
def test_changing_stream_gives_same_row_as_command(
    axis, value, evaluate_tiny, animal_dataset, run_cli, make_overrides, tmp_path
):
    (tmp_path / "order.txt").write_text("dog/3.png\ncat/0.png\nred_fox/1.png\ncat/5.png")
    exit_code, output = run_cli("run", *make_overrides("method=tda", f"{axis}=[{value}]"))
    assert exit_code == 0, output
    expected = pd.read_csv(tmp_path / "out/results.csv")

    actual = evaluate_tiny("tda", animal_dataset, imbalances=2, views=2, **{axis: value})

    columns = actual.columns.drop(["seconds", "method_memory_mb"])
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False, atol=1e-4)


def test_held_out_classes_are_removed_from_precomputed_text_embeddings():
    # Each known image equals its class's text embedding. The held-out class is equally far from both.
    labels = torch.arange(3).repeat(4)
    dataset = EmbeddingDataset(torch.eye(3)[labels], labels, text_embeddings=torch.eye(3))

    results = evaluate("zero_shot", dataset, unknowns="held_out:0.2")

    assert results.loc[0, ["images", "accuracy", "auroc", "fpr95"]].tolist() == [10, 100, 100, 0]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [({"unknowns": "dtd:0.2"}, "reads one dataset"), ({"orders": "file:order.txt"}, "data must be a dataset name")],
)
def test_stream_that_needs_files_is_rejected_for_embeddings(arguments, expected_message, embedding_dataset):
    with pytest.raises(UserError, match=expected_message):
        evaluate("zero_shot", embedding_dataset, **arguments)


@pytest.mark.parametrize("transform", [None, transforms.PILToTensor(), transforms.ToTensor(), np.asarray])
def test_torch_dataset_gives_same_scores_as_directory(transform, evaluate_tiny, animal_dataset):
    expected = evaluate_tiny(["tda", "auto"], animal_dataset)

    actual = evaluate_tiny(["tda", "auto"], ImageFolder(animal_dataset, transform=transform))

    pd.testing.assert_frame_equal(actual[METRIC_COLUMNS], expected[METRIC_COLUMNS], atol=1e-3)


def test_method_that_needs_pixels_runs_on_subset(evaluate_tiny, animal_dataset):
    subset = Subset(ImageFolder(animal_dataset), range(0, 24, 3))

    results = evaluate_tiny({"name": "sar", "batch_size": 4}, subset)

    assert results[["images", "look_ahead"]].values.tolist() == [[8, 3]]


def test_items_may_be_paths_or_mappings(evaluate_tiny, animal_dataset):
    samples = ImageFolder(animal_dataset).samples
    mappings = [{"image": Image.open(path), "label": label} for path, label in samples]
    expected = evaluate_tiny("zero_shot", animal_dataset)

    for items in (samples, mappings):
        actual = evaluate_tiny("zero_shot", items, classes=["cat", "dog", "red_fox"])

        pd.testing.assert_frame_equal(actual[METRIC_COLUMNS], expected[METRIC_COLUMNS], atol=1e-3)


def test_embeddings_give_scores_of_plain_steps(embedding_dataset):
    task = Task(text_embeddings=embedding_dataset.text_embeddings, logit_scale=100.0)
    logits = run_method(create_method("zero_shot", task), embedding_dataset.embeddings[:, :1])
    expected_accuracy = 100 * (logits.argmax(1) == embedding_dataset.labels).float().mean().item()
    scaled_dataset = EmbeddingDataset(
        embeddings=7 * embedding_dataset.embeddings.numpy(),
        labels=embedding_dataset.labels.tolist(),
        text_embeddings=3 * embedding_dataset.text_embeddings,
    )

    results = evaluate(["zero_shot", "ltta", "auto"], scaled_dataset)

    assert results["accuracy"][0] == pytest.approx(expected_accuracy)
    assert results["zero_shot_accuracy"].tolist() == pytest.approx([expected_accuracy] * 3)
    assert results["views"].tolist() == [1, 3, 1]
    assert results["partner"].tolist() == ["none"] * 3


def test_class_takes_options_and_callbacks_see_every_image(embedding_dataset, tmp_path, monkeypatch):
    class ImageCounter(lightning.Callback):
        image_count = 0

        def on_test_batch_end(self, trainer, pl_module, outputs, *_):
            self.image_count += len(outputs)

    monkeypatch.chdir(tmp_path)
    counter = ImageCounter()
    methods = [ConstantClass, {"name": ConstantClass, "label": "second", "class_index": 1}]

    results = evaluate(methods, embedding_dataset, callbacks=[counter])

    class_percentages = 100 * embedding_dataset.labels.bincount() / 80
    assert results["method"].tolist() == ["constant_class", "second"]
    assert results["accuracy"].tolist() == pytest.approx(class_percentages[:2].tolist())
    assert counter.image_count == 160
    assert list(Path().iterdir()) == []


def test_embeddings_without_text_use_the_backbone(evaluate_tiny, embedding_dataset):
    dataset = EmbeddingDataset(embedding_dataset.embeddings, embedding_dataset.labels, partner=torch.rand(80, 5))

    results = evaluate_tiny("auto", dataset, classes=["cat", "dog", "fox", "owl"], template="a sketch of a {}.")

    assert results[["prompts", "partner"]].values.tolist() == [["template", "precomputed"]]


@pytest.mark.parametrize(
    ("methods", "arguments", "expected_message"),
    [
        ("tpt", {}, "runs an encoder"),
        ("lta", {}, "Did you mean 'ltta'"),
        ([], {}, "methods is empty"),
        (["tda", {"name": "tda", "alpha": 1}], {}, "Give each a 'label'"),
        ([{"alpha": 1}], {}, "has no 'name'"),
        ("tda", {"imbalances": [0.5]}, "imbalances"),
        ("tda", {"views": 4}, "the embeddings have 3"),
        ("tda", {"template": "no placeholder"}, "template"),
    ],
)
def test_invalid_argument_is_rejected(methods, arguments, expected_message, embedding_dataset):
    with pytest.raises(UserError, match=expected_message):
        evaluate(methods, embedding_dataset, **arguments)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (torch.ones(3, 8), "EmbeddingDataset"),
        (EmbeddingDataset(torch.ones(3, 8), [0, 1], torch.ones(2, 8)), "labels has 2 rows"),
        (EmbeddingDataset(torch.ones(2, 8), [0, 2], torch.ones(2, 8)), "for 2 classes"),
        (EmbeddingDataset(torch.ones(2, 8), ["a", "b"], torch.ones(2, 8)), "Pass class indices"),
        (EmbeddingDataset(torch.ones(2, 8), [0, 1], torch.ones(2, 4)), "8 dimensions"),
        (EmbeddingDataset(torch.ones(2, 8) / 0, [0, 1], torch.ones(2, 8)), "NaN or infinite"),
        (EmbeddingDataset(torch.ones(2, 8), [0, 1]), "no text_embeddings"),
        ([(Image.new("RGB", (8, 8)), 0)], "no attribute `classes`"),
        ("eurosat", "ltta data --download eurosat"),
    ],
)
def test_invalid_data_is_rejected(data, expected_message, tmp_path):
    with pytest.raises(UserError, match=expected_message):
        evaluate("tda", data, data_root=tmp_path)


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        (transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]), "already normalized"),
        (transforms.ColorJitter(brightness=0.9), "random transform"),
    ],
)
def test_transformed_dataset_is_rejected(transform, expected_message, evaluate_tiny, animal_dataset):
    torch.manual_seed(0)

    with pytest.raises(UserError, match=expected_message):
        evaluate_tiny("tda", ImageFolder(animal_dataset, transform=transform))
