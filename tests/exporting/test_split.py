"""The split into training and validation images."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F
from torchvision.datasets import ImageFolder

from ltta import UserError
from ltta.data.custom import load_custom_dataset
from ltta.data.image_io import ImageRecord
from ltta.exporting.selection import LabelledImage
from ltta.exporting.split import SINGLE_ENCODER_THRESHOLD, split_images

from helpers.files import read_csv, write_image


def compute_splits(class_names, embeddings=None, seed=0, num_encoders=1):
    images = [
        LabelledImage(
            record=ImageRecord(Path(), str(index)), relative_path="", class_name=name, confidence=1, is_reviewed=False
        )
        for index, name in enumerate(class_names)
    ]
    embeddings = torch.eye(len(images)) if embeddings is None else embeddings
    return split_images(images, embeddings, num_encoders=num_encoders, validation_fraction=0.2, seed=seed)


def test_split_is_stratified_and_includes_rare_classes():
    class_names = ["cat"] * 100 + ["dog"] * 10 + ["owl"] * 2

    counts = Counter(zip(class_names, compute_splits(class_names), strict=True))

    assert [counts[name, "val"] for name in ("cat", "dog", "owl")] == [20, 2, 1]


def test_seed_selects_the_split():
    class_names = ["cat"] * 50

    assert compute_splits(class_names) == compute_splits(class_names) != compute_splits(class_names, seed=1)


def test_changed_label_moves_few_images():
    class_names = ["cat"] * 100 + ["dog"] * 100

    pairs = zip(compute_splits(class_names), compute_splits(["dog", *class_names[1:]]), strict=True)

    assert sum(before != after for before, after in pairs) <= 3


def test_large_burst_stays_in_training_split():
    embeddings = torch.eye(5)[[0] * 40 + [1, 2, 3, 4]]

    assert compute_splits(["cat"] * 44, embeddings) == ["train"] * 40 + ["val"] * 4


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 3)), min_size=2, max_size=40), st.integers(0, 5))
def test_no_near_duplicates_cross_the_split(samples, seed):
    # Points on a circle form chains, in which an image can be a near-duplicate of two unrelated ones.
    angles = torch.tensor([angle for _, angle in samples])
    embeddings = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=1))

    splits = compute_splits([name for name, _ in samples], embeddings, seed)

    is_validation = torch.tensor([split == "val" for split in splits])
    assert (embeddings[is_validation] @ embeddings[~is_validation].T <= SINGLE_ENCODER_THRESHOLD + 1e-6).all()


def test_resized_copies_stay_together_with_two_encoders():
    originals, noise = torch.eye(40).split(20)
    copies = 0.95 * originals + (1 - 0.95**2) ** 0.5 * noise

    splits = compute_splits(["cat"] * 40, torch.cat([originals, copies]).repeat(1, 2), num_encoders=2)

    assert splits[:20] == splits[20:]
    assert splits.count("val") == 8


def test_duplicates_in_different_chunks_stay_together():
    embeddings = F.normalize(torch.randn(700, 64, generator=torch.Generator().manual_seed(0))).repeat(2, 1)

    splits = compute_splits(["cat"] * 1400, embeddings)

    assert splits[:700] == splits[700:]
    assert splits.count("val") == 280


def test_both_splits_have_the_same_classes(make_exporter, image_directory):
    labels = {f"{name}{index}.png": name for name in ("cat", "dog") for index in range(8)}
    with Image.open(write_image(image_directory / "bat.png", seed=0)) as image:
        image.save(image_directory / "bat.bmp")
    exporter = make_exporter(labels | {"bat.png": "bat", "bat.bmp": "bat", "ant.png": "ant"})
    exporter.write_directories("dataset")

    result = exporter.write_directories("dataset", validation=0.25)

    assert ImageFolder("dataset/train").classes == ImageFolder("dataset/val").classes == ["cat", "dog"]
    assert len(load_custom_dataset(Path("dataset"), "val").paths) == result.split_counts["val"]
    assert Counter(row["split"] for row in read_csv(Path("dataset/images.csv"))) == result.split_counts
    assert result.excluded_counts == {"of a class that is too small to split": 3}


def test_split_of_single_images_is_rejected(make_exporter):
    with pytest.raises(UserError, match="No class can be split"):
        make_exporter({"a.png": "cat", "b.png": "dog"}).write_directories("dataset", validation=0.5)
