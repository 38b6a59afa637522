"""Loading the benchmark datasets, which are laid out as in CoOp's DATASETS.md."""

import json
from pathlib import Path
from typing import NamedTuple

lazy from open_clip import IMAGENET_CLASSNAMES

from ltta.data.dataset import ImageDataset
from ltta.data.image_io import find_images, list_subdirectories
from ltta.data.registry import DatasetSpec, load_dataset_registry
from ltta.errors import UserError
from ltta.utils.compat import read_timm_info_file

_IMAGENET_SYNSETS_FILE = "imagenet_synsets.txt"


class ClassesAndSamples(NamedTuple):
    """One split of a benchmark dataset.

    Attributes:
        class_names: The name of each class, in label order.
        samples: The path and the label of each image.
    """

    class_names: list[str]
    samples: list[tuple[Path, int]]


def load_benchmark(name: str, data_root: Path, split: str = "test") -> ImageDataset:
    """Load the `train`, `val` or `test` split of a dataset of the registry.

    Raises:
        UserError: If the split does not exist, or the split files or class directories are invalid.
    """
    spec = load_dataset_registry()[name]
    dataset_directory = data_root / spec.directory
    try:
        class_names, samples = _read_split(spec, dataset_directory, split)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"The split files of {name} in {dataset_directory} are corrupt or in another format ({error!r}). "
            f"Delete them and run: ltta data {name} --download"
        ) from error

    has_expected_size = len(class_names) == spec.num_classes and len(samples) == spec.num_test_images
    is_complete_test_split = split == "test" and has_expected_size
    return ImageDataset(
        name=name,
        class_names=class_names,
        paths=[path for path, _ in samples],
        labels=[label for _, label in samples],
        root=dataset_directory / spec.images,
        templates=spec.templates,
        descriptions_file=spec.find_descriptions_file(data_root),
        description_templates=spec.description_templates,
        is_custom=False,
        paper_name=spec.paper if is_complete_test_split else None,
    )


def load_synsets(file_name: str) -> list[str]:
    """Return the WordNet ids of the classes of ImageNet or a variant, in label order, from one of timm's lists."""
    return read_timm_info_file(file_name).split()


def _read_split(spec: DatasetSpec, dataset_directory: Path, split: str) -> ClassesAndSamples:
    match spec.layout:
        case "split_list":
            return _read_coop_split(spec, dataset_directory, split)
        case "variant_list":
            return _read_aircraft_split(spec, dataset_directory, split)
        case "path_lists":
            return _read_path_list_split(spec, dataset_directory, split)
        case "synset_directories" | "index_directories":
            return _read_imagenet_split(spec, dataset_directory, split)


def _read_coop_split(spec: DatasetSpec, dataset_directory: Path, split: str) -> ClassesAndSamples:
    """Read a JSON object that maps each split to rows of [path, label, class name]."""
    rows_by_split = json.loads((dataset_directory / spec.index_file).read_bytes())
    names_by_label = {}
    for rows in rows_by_split.values():
        for _, label, class_name in rows:
            names_by_label[int(label)] = class_name

    # The labels in the file need not be consecutive.
    sorted_labels = sorted(names_by_label)
    class_indices = {label: index for index, label in enumerate(sorted_labels)}
    image_directory = dataset_directory / spec.images
    return ClassesAndSamples(
        class_names=[names_by_label[label] for label in sorted_labels],
        samples=[(image_directory / path, class_indices[int(label)]) for path, label, _ in rows_by_split[split]],
    )


def _read_aircraft_split(spec: DatasetSpec, dataset_directory: Path, split: str) -> ClassesAndSamples:
    """Read a list of class names, and a split file with lines of `IMAGE_ID CLASS_NAME`."""
    class_names = [line.strip() for line in _read_nonblank_lines(dataset_directory / spec.index_file)]
    image_directory = dataset_directory / spec.images
    samples = []
    for line in _read_nonblank_lines(dataset_directory / f"images_variant_{split}.txt"):
        image_id, class_name = line.strip().split(" ", 1)
        samples.append((image_directory / f"{image_id}.jpg", class_names.index(class_name)))
    return ClassesAndSamples(class_names=class_names, samples=samples)


def _read_path_list_split(spec: DatasetSpec, dataset_directory: Path, split: str) -> ClassesAndSamples:
    """Read a path list. Each class is named after the directory of its test images, which may be a synset id."""
    test_samples = _read_path_list(spec, dataset_directory, "test")
    directory_names = {label: path.parent.name for path, label in test_samples}
    names_by_synset = _load_imagenet_class_names()
    class_names = []
    for label in range(len(directory_names)):
        directory_name = directory_names[label]
        class_names.append(names_by_synset.get(directory_name, directory_name.replace("-", " ")))
    return ClassesAndSamples(class_names=class_names, samples=_read_path_list(spec, dataset_directory, split))


def _read_path_list(spec: DatasetSpec, dataset_directory: Path, split: str) -> list[tuple[Path, int]]:
    """Read a split file with lines of `PATH LABEL`."""
    split_file = dataset_directory / spec.index_file.replace("test", split)
    image_directory = dataset_directory / spec.images
    samples = []
    for line in _read_nonblank_lines(split_file):
        path, label = line.rsplit(maxsplit=1)
        samples.append((image_directory / path, int(label)))
    return samples


def _read_imagenet_split(spec: DatasetSpec, dataset_directory: Path, split: str) -> ClassesAndSamples:
    """Read class directories, which map to labels by synset id or class index, never by their sort order."""
    image_directory = _find_split_directory(spec, dataset_directory, split)
    synsets = load_synsets(spec.index_file)
    labels_by_directory_name = {synset: label for label, synset in enumerate(synsets)}
    if spec.layout == "index_directories":
        labels_by_directory_name |= {str(label): label for label in range(len(synsets))}

    samples: list[tuple[Path, int]] = []
    for class_directory in list_subdirectories(image_directory):
        label = labels_by_directory_name.get(class_directory.name)
        if label is None:
            raise UserError(f"{class_directory} is not a class of {spec.title}. Move it, or rename it to its class id.")
        samples.extend((path, label) for path in find_images(class_directory))

    names_by_synset = _load_imagenet_class_names()
    return ClassesAndSamples(class_names=[names_by_synset[synset] for synset in synsets], samples=samples)


def _find_split_directory(spec: DatasetSpec, dataset_directory: Path, split: str) -> Path:
    subdirectory = {"test": spec.images, "train": spec.train_images}.get(split)
    if not subdirectory:
        raise UserError(f"{spec.title} has no {split} split. Use a dataset that has one.")
    split_directory = dataset_directory / subdirectory
    if not split_directory.is_dir():
        raise UserError(
            f"The {split} images of {spec.title} are missing. Add them to {split_directory}, one directory per synset."
        )
    return split_directory


def _load_imagenet_class_names() -> dict[str, str]:
    """Return CLIP's name of each ImageNet class by synset id."""
    return dict(zip(load_synsets(_IMAGENET_SYNSETS_FILE), IMAGENET_CLASSNAMES, strict=True))


def _read_nonblank_lines(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if line.strip()]
