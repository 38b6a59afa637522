"""Sampling streams from a dataset on disk, with the other datasets and the order files that they refer to."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from ltta.data.class_names import find_class_indices, normalize_class_name
from ltta.data.dataset import ImageDataset
from ltta.data.factory import is_dataset_available, load_dataset
from ltta.data.order_file import read_order_file
from ltta.data.registry import format_setup_advice
from ltta.data.sampling import UNKNOWN_LABEL
from ltta.data.stream_sampling import SampledStream, StreamInputs, sample_stream
from ltta.errors import UserError
from ltta.settings.streams import OWN_DATASET, StreamConfig, list_additional_datasets


class StreamSampler:
    """Samples the streams of one dataset. It reads each order file, and matches each other dataset's classes, once.

    Args:
        dataset_id: The dataset's entry of `datasets`.
        dataset: The dataset.
        load_other_dataset: Returns a dataset that `domains` or `unknowns` names.
    """

    def __init__(
        self, dataset_id: str, dataset: ImageDataset, load_other_dataset: Callable[[str], ImageDataset]
    ) -> None:
        self._dataset_id = dataset_id
        self._dataset = dataset
        self._load_other_dataset = load_other_dataset
        self._read_order_file = cache(partial(read_order_file, dataset=dataset))
        self._match_domain_labels = cache(partial(_match_domain_labels, dataset, load_other_dataset))
        self._find_unknown_images = cache(partial(_find_unknown_images, dataset, load_other_dataset))

    def sample(self, config: StreamConfig, max_images: int | None) -> SampledStream:
        """Sample one stream with `sample_stream`.

        Raises:
            UserError: If the order file or another dataset is missing, or does not fit this dataset.
        """
        domain_ids = list_additional_datasets(domains=[config.domain], unknowns=[])
        unknown_ids = list_additional_datasets(domains=[], unknowns=[config.unknown])
        inputs = StreamInputs(
            labels=np.asarray(self._dataset.labels),
            num_classes=len(self._dataset.class_names),
            ordered_indices=None if config.order_path is None else self._read_order_file(config.order_path),
            domain_labels={key: self._match_domain_labels(key) for key in domain_ids if key != self._dataset_id},
            unknown_indices=self._find_unknown_images(unknown_ids[0]) if unknown_ids else None,
        )
        return sample_stream(config, inputs, max_images)

    def get_dataset(self, source: str) -> ImageDataset:
        """Return the dataset that an entry of `SampledStream.sources` refers to."""
        return self._dataset if source == OWN_DATASET else self._load_other_dataset(source)

    def list_paths(self, stream: SampledStream) -> list[Path]:
        """Return the image files of a stream, in order."""
        pairs = zip(stream.sources, stream.indices, strict=True)
        return [self.get_dataset(source).paths[index] for source, index in pairs]


def load_required_dataset(dataset_id: str, data_root: Path, split: str = "test") -> ImageDataset:
    """Load a dataset with `load_dataset`.

    Raises:
        UserError: If it is not on disk, with the steps to get it.
    """
    if not is_dataset_available(dataset_id, data_root):
        advice = format_setup_advice([dataset_id], data_root)
        raise UserError(f"{dataset_id} is not under data_root={data_root}.\n{advice}")
    return load_dataset(dataset_id, data_root, split)


def _match_domain_labels(dataset: ImageDataset, load: Callable[[str], ImageDataset], domain_id: str) -> np.ndarray:
    """Return the class in `dataset` of each image of a domain, or `UNKNOWN_LABEL` if `dataset` lacks its class."""
    domain = load(domain_id)
    class_indices = find_class_indices(dataset.class_names, domain.class_names, source_name=f"The domain {domain_id}")
    matched_labels = np.full(len(domain.class_names), UNKNOWN_LABEL)
    matched_labels[class_indices] = np.arange(len(dataset.class_names))
    return matched_labels[domain.labels]


def _find_unknown_images(dataset: ImageDataset, load: Callable[[str], ImageDataset], source_id: str) -> np.ndarray:
    """Return the indices of the images of another dataset whose class names are not among those of `dataset`."""
    source = load(source_id)
    listed_names = set(map(normalize_class_name, dataset.class_names))
    is_unknown_class = np.array([normalize_class_name(name) not in listed_names for name in source.class_names])
    indices = np.flatnonzero(is_unknown_class[source.labels])
    if len(indices) == 0:
        raise UserError(
            f"In unknowns, {source_id} has no class that {dataset.name} lacks. Use another dataset, or held_out:SHARE."
        )
    return indices
