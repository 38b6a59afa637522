"""Tiny copies of the benchmark datasets, in their real layouts."""

import json
from itertools import product
from pathlib import Path

from ltta.data.benchmarks import load_synsets
from ltta.data.registry import DatasetSpec, load_dataset_registry

from helpers.files import write_image

CLASS_NAMES = ("sea_lion", "Boeing 707", "ant")

type Sample = tuple[int, int]
"""A label, and the index of the image within its class."""


def write_benchmark_dataset(name: str, data_root: Path, images_per_class: int = 2) -> None:
    """Write three classes of a registered dataset under `data_root`.

    A layout with split files gets `CLASS_NAMES`, and a descriptions file if the dataset has one. A layout with
    class directories gets three of the real classes.
    """
    spec = load_dataset_registry()[name]
    dataset_directory = data_root / spec.directory
    dataset_directory.mkdir(parents=True, exist_ok=True)
    samples = list(product(range(len(CLASS_NAMES)), range(images_per_class)))

    match spec.layout:
        case "split_list":
            image_paths = _write_coop_split(spec, dataset_directory, samples)
        case "variant_list":
            image_paths = _write_aircraft_split(spec, dataset_directory, samples)
        case "path_lists":
            image_paths = _write_path_lists(spec, dataset_directory, samples)
        case _:
            image_paths = _make_imagenet_paths(spec, samples)
    for image_path, sample in zip(image_paths, samples, strict=True):
        write_image(dataset_directory / spec.images / image_path, seed=sample)

    if spec.has_split_files and spec.descriptions:
        descriptions = {class_name.replace("_", " "): [f"{class_name} it is."] for class_name in CLASS_NAMES}
        (dataset_directory / spec.descriptions).write_text(json.dumps(descriptions))


def _write_coop_split(spec: DatasetSpec, dataset_directory: Path, samples: list[Sample]) -> list[str]:
    rows = [
        (f"{spec.test_directory or label}/{label}{index}.jpg", label, CLASS_NAMES[label]) for label, index in samples
    ]
    (dataset_directory / spec.index_file).write_text(json.dumps({"train": rows, "val": rows[::2], "test": rows}))
    return [path for path, _, _ in rows]


def _write_aircraft_split(spec: DatasetSpec, dataset_directory: Path, samples: list[Sample]) -> list[str]:
    lines = [f"{label}{index} {CLASS_NAMES[label]}" for label, index in samples]
    (dataset_directory / spec.index_file).write_text("\n".join(CLASS_NAMES))
    (dataset_directory / "images_variant_test.txt").write_text("\n".join(lines))
    return [f"{label}{index}.jpg" for label, index in samples]


def _write_path_lists(spec: DatasetSpec, dataset_directory: Path, samples: list[Sample]) -> list[str]:
    labels_by_path = {f"val/{CLASS_NAMES[label]}/{index}.jpg": label for label, index in samples}
    content = "\n".join(f"{path} {label}" for path, label in labels_by_path.items())
    for split in ("train", "val", "test"):
        (dataset_directory / spec.index_file.replace("test", split)).write_text(content)
    return list(labels_by_path)


def _make_imagenet_paths(spec: DatasetSpec, samples: list[Sample]) -> list[str]:
    # The sort order of these indices differs from their numeric order.
    directory_names = ["0", "10", "2"] if spec.layout == "index_directories" else load_synsets(spec.index_file)
    return [f"{directory_names[label]}/{index}.JPEG" for label, index in samples]
