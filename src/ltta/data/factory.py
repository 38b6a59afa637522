"""Loading a dataset by its id.

A dataset id is an element of the `datasets` setting: a name in the registry, the name of a synthetic dataset, or
the path of a custom dataset.
"""

from pathlib import Path

from ltta.data.benchmarks import load_benchmark
from ltta.data.custom import list_custom_splits, load_custom_dataset
from ltta.data.dataset import ImageDataset
from ltta.data.registry import (
    SYNTHETIC_DATASETS,
    format_setup_advice,
    list_dataset_sources,
    load_custom_dataset_registry,
    load_dataset_registry,
)
from ltta.data.synthetic import generate_shapes_dataset
from ltta.errors import UserError, make_unknown_name_error
from ltta.utils.paths import get_cache_directory

_VALIDATION_FRACTION = 0.3


def load_dataset(dataset_id: str, data_root: Path, split: str = "test") -> ImageDataset:
    """Load one split of a dataset.

    Args:
        dataset_id: A registered name, the name of a synthetic dataset, or a path.
        data_root: The directory that holds the datasets.
        split: `train`, `val`, `test` or `rest`. If the dataset has no validation split, `val` is 30% of each class
            of the test split and `rest` is the other 70%. Otherwise `rest` is the whole test split.

    Raises:
        UserError: If the dataset or the split does not exist, or its files are invalid.
    """
    if split in ("val", "rest") and "val" not in list_splits(dataset_id, data_root):
        test_split = _load_stored_split(dataset_id, data_root, "test")
        validation_split, remainder = test_split.stratified_split(_VALIDATION_FRACTION)
        return validation_split if split == "val" else remainder
    if split == "rest":
        return _load_stored_split(dataset_id, data_root, "test")
    return _load_stored_split(dataset_id, data_root, split)


def list_splits(dataset_id: str, data_root: Path) -> set[str]:
    """Return the names of the splits that a dataset defines. They always include `test`."""
    splits = {"test"}
    spec = load_dataset_registry().get(dataset_id)
    if spec is not None:
        if spec.has_split_files:
            splits.update(("train", "val"))
        if spec.train_images:
            splits.add("train")
    elif dataset_id not in SYNTHETIC_DATASETS:
        splits.update(list_custom_splits(resolve_dataset_path(dataset_id, data_root)))
    return splits


def is_dataset_available(dataset_id: str, data_root: Path) -> bool:
    """Return False for a registered dataset that has not been downloaded, and True for any other valid id.

    Raises:
        UserError: If `dataset_id` is neither a known name nor an existing path.
    """
    spec = list_dataset_sources().get(dataset_id)
    # As for any custom dataset, a directory of that name in the working directory takes precedence.
    is_local_directory = dataset_id in load_custom_dataset_registry() and Path(dataset_id).exists()
    if spec is not None and not is_local_directory:
        return not spec.find_missing_paths(data_root)
    return dataset_id in SYNTHETIC_DATASETS or resolve_dataset_path(dataset_id, data_root).exists()


def resolve_dataset_path(dataset_id: str, data_root: Path) -> Path:
    """Return the path of a custom dataset: `dataset_id` itself if it exists, or else `data_root / dataset_id`.

    Raises:
        UserError: If neither path exists.
    """
    for path in (Path(dataset_id).expanduser(), data_root / dataset_id):
        if path.exists():
            return path
    if dataset_id in load_custom_dataset_registry():
        raise UserError(
            f"{dataset_id} is not under data_root={data_root}. {format_setup_advice([dataset_id], data_root)}"
        )
    is_path_like = len(Path(dataset_id).parts) > 1 or Path(dataset_id).suffix != ""
    if is_path_like:
        raise UserError(f"There is no dataset directory or CSV file {dataset_id}. Check the path.")
    raise make_unknown_name_error("dataset", dataset_id, [*list_dataset_sources(), *SYNTHETIC_DATASETS])


def _load_stored_split(dataset_id: str, data_root: Path, split: str) -> ImageDataset:
    if dataset_id in load_dataset_registry():
        return load_benchmark(dataset_id, data_root, split)
    if dataset_id in SYNTHETIC_DATASETS:
        path = generate_shapes_dataset(get_cache_directory() / "demo" / dataset_id, SYNTHETIC_DATASETS[dataset_id])
    else:
        path = resolve_dataset_path(dataset_id, data_root)
    return load_custom_dataset(path, split)
