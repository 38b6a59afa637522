"""Verifying a registered dataset on disk against its specification."""

from collections.abc import Sequence
from pathlib import Path

from ltta.data.benchmarks import load_benchmark
from ltta.data.custom import load_custom_dataset
from ltta.data.dataset import ImageDataset
from ltta.data.registry import DatasetSource, load_custom_dataset_registry, load_dataset_registry
from ltta.errors import UserError


def verify_dataset(name: str, data_root: Path) -> list[str]:
    """Return one message per problem with a registered dataset; an empty list if it is complete."""
    if source := load_custom_dataset_registry().get(name):
        return _verify_custom_dataset(source, data_root)
    spec = load_dataset_registry()[name]
    problems = [f"{path} is missing" for path in spec.find_missing_paths(data_root)]
    if not problems:
        problems = _verify_contents(name, data_root)
    if spec.descriptions and spec.find_descriptions_file(data_root) is None:
        problems.append(f"{data_root / spec.directory / spec.descriptions} is missing (prompts=cupl needs it)")
    return problems


def _verify_contents(name: str, data_root: Path) -> list[str]:
    spec = load_dataset_registry()[name]
    try:
        dataset = load_benchmark(name, data_root)
        dataset.load_descriptions()
    except (UserError, OSError) as error:
        return [str(error)]

    problems = _verify_size(dataset, spec)
    problems += _describe_missing_images(dataset.paths, "listed images")
    if spec.has_split_files:
        problems += _verify_tuning_split(name, data_root, "val", purpose="sweeps need the val split")
        problems += _verify_tuning_split(name, data_root, "train", purpose="GLA needs the train split")
    return problems


def _verify_custom_dataset(source: DatasetSource, data_root: Path) -> list[str]:
    dataset_directory = data_root / source.directory
    if source.find_missing_paths(data_root):
        return [f"{dataset_directory} has no class directories"]
    try:
        return _verify_size(load_custom_dataset(dataset_directory), source)
    except (UserError, OSError) as error:
        return [str(error)]


def _verify_size(dataset: ImageDataset, source: DatasetSource) -> list[str]:
    problems = []
    class_count = len(set(dataset.labels))
    if class_count != source.num_classes:
        problems.append(f"the test split has {class_count:,} classes instead of {source.num_classes:,}")
    image_count = len(dataset.paths)
    if image_count != source.num_test_images:
        problems.append(f"the test split has {image_count:,} images instead of {source.num_test_images:,}")
    return problems


def _verify_tuning_split(name: str, data_root: Path, split: str, *, purpose: str) -> list[str]:
    try:
        problems = _describe_missing_images(load_benchmark(name, data_root, split).paths, f"{split} images")
    except (UserError, OSError) as error:
        problems = [str(error)]
    return [f"{problem} ({purpose})" for problem in problems]


def _describe_missing_images(paths: Sequence[Path], description: str) -> list[str]:
    missing_paths = [path for path in paths if not path.is_file()]
    if not missing_paths:
        return []
    return [f"{len(missing_paths):,} of the {description} are missing, such as {missing_paths[0]}"]
