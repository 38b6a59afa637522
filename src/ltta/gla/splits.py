"""The training, validation and test splits of a dataset, and sampling from them."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ltta.data.class_names import find_class_indices
from ltta.data.dataset import ImageDataset
from ltta.data.factory import list_splits, load_dataset
from ltta.data.sampling import compute_long_tailed_counts
from ltta.errors import UserError
from ltta.settings.gla import GlaSettings

# CoOp's proportions (50% training, 20% validation, 30% test), for a dataset without predefined splits.
_TEST_FRACTION = 0.3
_VALIDATION_FRACTION_OF_TRAIN = 2 / 7


class Splits(NamedTuple):
    """The three splits of a dataset, which share one list of classes."""

    train: ImageDataset
    validation: ImageDataset
    test: ImageDataset


def load_splits(dataset_id: str, data_root: Path, validation_per_class: int) -> Splits:
    """Load a dataset's splits. Missing splits are held out from the existing ones, identically for all seeds.

    Args:
        dataset_id: An entry of `datasets`: a benchmark name or a path.
        data_root: The directory that contains the datasets.
        validation_per_class: The maximum number of images per class in a held-out validation split.

    Raises:
        UserError: If a benchmark has no training split, or a split has a class that the test split lacks.
    """
    split_names = list_splits(dataset_id, data_root)
    test = load_dataset(dataset_id, data_root)

    if "train" in split_names:
        train = _align_classes(load_dataset(dataset_id, data_root, "train"), test)
    elif test.is_custom:
        test, train = test.stratified_split(_TEST_FRACTION)
    else:
        raise UserError(
            f"The dataset {dataset_id} has no training images. "
            "Train on another dataset, and list this one in gla.variants to evaluate on it."
        )

    if "val" in split_names:
        validation = _align_classes(load_dataset(dataset_id, data_root, "val"), test)
    else:
        validation, train = train.stratified_split(_VALIDATION_FRACTION_OF_TRAIN, validation_per_class)
    return Splits(train=train, validation=validation, test=test)


def sample_training_splits(splits: Splits, settings: GlaSettings, shots: int | None, seed: int) -> Splits:
    """Sample the training and validation images of one experiment. The test split is unchanged.

    Args:
        splits: The complete splits.
        settings: Supplies `imbalance`, which makes the training sample long-tailed, and the per-class limits
            `most_a_class` and `validation_a_class`.
        shots: If set, replaces both per-class limits.
        seed: Selects the images.
    """
    max_train_per_class = shots or settings.most_a_class or len(splits.train.labels)
    available_counts = np.minimum(splits.train.count_per_class(), max_train_per_class)
    num_classes = len(available_counts)
    class_ranks = np.arange(num_classes)
    train_counts = compute_long_tailed_counts(available_counts, class_ranks, settings.imbalance)
    validation_counts = np.full(num_classes, shots or settings.validation_a_class)
    return Splits(
        train=splits.train.sample_per_class(train_counts, seed),
        validation=splits.validation.sample_per_class(validation_counts, seed),
        test=splits.test,
    )


def _align_classes(dataset: ImageDataset, test: ImageDataset) -> ImageDataset:
    """Renumber the labels of `dataset` to index the test split's classes."""
    test_indices = find_class_indices(
        dataset.class_names, test.class_names, source_name=f"The test split of {test.name}"
    )
    labels = [test_indices[label] for label in dataset.labels]
    return replace(dataset, class_names=test.class_names, labels=labels)
