"""Labelled images as a source of streams: files on disk, or the items of a torch `Dataset`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ltta.cache.file_hashes import hash_image_files
from ltta.data.dataset import ImageDataset
from ltta.data.image_io import ImageData, ImageRecord, create_record
from ltta.data.transforms import TransformConfig
from ltta.encoders.prompts import build_prompts
from ltta.errors import UserError
from ltta.evaluation.settings import EvaluationSettings
from ltta.evaluation.source import MethodInputs
from ltta.methods.base import Batch
from ltta.pipeline.batch_loader import BatchLoader
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.method import MethodSettings
from ltta.utils.logging import create_progress_bar

# Bounds the memory of the decoded images of a torch `Dataset`.
_RECORDS_PER_CHUNK = 512

type RecordLoader = Callable[[Sequence[int]], list[ImageRecord]]


class ImageSource:
    """A `Source` of images, which it encodes through the embedding cache.

    Args:
        dataset: The labels, class names and prompts.
        load_records: Returns the records of the images at the given indices of `dataset`.
        settings: The backbone and the prompts.
        pipelines: Provides the encoders.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        load_records: RecordLoader,
        settings: EvaluationSettings,
        pipelines: PipelineFactory,
    ) -> None:
        self.name = dataset.name
        self.labels: Sequence[int] = dataset.labels
        self.num_classes = len(dataset.class_names)
        self._dataset = replace(dataset, templates=settings.template) if settings.template else dataset
        self._load_records = load_records
        self._settings = settings
        self._pipelines = pipelines
        # Records without their pixels, which suffice to look up cached embeddings.
        self._records: dict[int, ImageRecord] = {}
        self._filled_loaders: list[BatchLoader] = []

    @classmethod
    def from_files(cls, dataset: ImageDataset, settings: EvaluationSettings, pipelines: PipelineFactory) -> Self:
        """Create a source that reads `dataset.paths`."""

        def load_records(indices: Sequence[int]) -> list[ImageRecord]:
            return hash_image_files([dataset.paths[index] for index in indices], settings.cache_dir)

        return cls(dataset, load_records, settings, pipelines)

    @classmethod
    def from_items(cls, items: Any, settings: EvaluationSettings, pipelines: PipelineFactory) -> Self:
        """Create a source from a map-style `Dataset` of `(image, label)` pairs, reading every item once.

        Raises:
            UserError: If the class names are unknown, or an item is not an image with a class index.
        """
        class_names = settings.classes or _find_class_names(items)
        labels = []
        with create_progress_bar("Reading labels", len(items)) as progress_bar:
            for index in range(len(items)):
                labels.append(_read_label(items, index, num_classes=len(class_names)))
                progress_bar.update()
        name = type(items).__name__
        paths = [Path(f"{name}[{index}]") for index in range(len(items))]
        dataset = ImageDataset(name=name, class_names=class_names, paths=paths, labels=labels, root=Path(name))

        def load_records(indices: Sequence[int]) -> list[ImageRecord]:
            return [_create_item_record(items, index, settings.cache_dir) for index in indices]

        if load_records([0])[0].digest != load_records([0])[0].digest:
            raise UserError(f"{name}[0] returns another image each time. Remove its random transform; ltta augments.")
        return cls(dataset, load_records, settings, pipelines)

    def prepare(self, method: MethodSettings, num_views: int | None, indices: Sequence[int]) -> MethodInputs:
        """Encode the prompts, and then whichever views of the images at `indices` are not cached."""
        prompts = build_prompts(self._dataset, self._settings.prompts, method.templates)
        pipeline = self._pipelines.create_pipeline(
            backbone_name=self._settings.backbone,
            class_names=self._dataset.class_names,
            prompts=prompts.class_prompts,
            transform_config=TransformConfig(is_custom=self._dataset.is_custom, augment=method.augment),
            auxiliary_encoder_name=method.partner,
            num_views=num_views or method.views,
            needs=method.needs,
        )
        task = pipeline.build_task()
        batch_loader = pipeline.batch_loader
        self._fill_cache(batch_loader, indices)
        return MethodInputs(
            task=task,
            load_batch=partial(self._load_batch, batch_loader),
            chunk_size=batch_loader.chunk_size,
            backbone=self._settings.backbone,
            prompts=prompts.kind,
            num_views=batch_loader.num_views,
            partner=method.partner,
            precision=batch_loader.encoder.precision,
        )

    def _fill_cache(self, batch_loader: BatchLoader, indices: Sequence[int]) -> None:
        if batch_loader in self._filled_loaders and self._records.keys() >= set(indices):
            return
        for chunk in batched(indices, _RECORDS_PER_CHUNK, strict=False):
            records = self._load_records(chunk)
            batch_loader.fill_cache(records)
            self._records.update(zip(chunk, (record._replace(data=None) for record in records), strict=True))
        self._filled_loaders.append(batch_loader)

    def _load_batch(self, batch_loader: BatchLoader, indices: Sequence[int]) -> Batch:
        if "pixels" in batch_loader.needs:
            return batch_loader.load_batch(self._load_records(indices))
        return batch_loader.load_batch([self._records[index] for index in indices])


def _find_class_names(items: Any) -> list[str]:
    """Return the class names of a torchvision dataset, or of the dataset that a `Subset` wraps."""
    while not hasattr(items, "classes") and hasattr(items, "dataset"):
        items = items.dataset
    if not hasattr(items, "classes"):
        raise UserError(f"{type(items).__name__} has no attribute `classes`. Pass classes=[...], in label order.")
    return [str(name) for name in items.classes]


def _read_item(items: Any, index: int) -> tuple[Any, Any]:
    item = items[index]
    if isinstance(item, Mapping) and item.keys() >= {"image", "label"}:
        return item["image"], item["label"]
    if isinstance(item, tuple | list) and len(item) >= 2:
        return item[0], item[1]
    raise UserError(f"data[{index}] is a {type(item).__name__}. Each item must be a pair (image, label).")


def _read_label(items: Any, index: int, num_classes: int) -> int:
    _, label = _read_item(items, index)
    try:
        class_index = operator.index(label)
    except TypeError as error:
        raise UserError(f"data[{index}] has the label {label!r}. Labels must be class indices.") from error
    if not 0 <= class_index < num_classes:
        raise UserError(f"data[{index}] has the label {class_index}, but there are {num_classes} class names.")
    return class_index


def _create_item_record(items: Any, index: int, cache_directory: Path) -> ImageRecord:
    image, _ = _read_item(items, index)
    if isinstance(image, str | PathLike):
        return hash_image_files([Path(image)], cache_directory)[0]
    if isinstance(image, Tensor):
        image = _convert_tensor(image, index)
    return create_record(image)


def _convert_tensor(image: Tensor, index: int) -> ImageData:
    """Convert a torchvision image of shape (C, H, W), in uint8 or in floats from 0 to 1, to an (H, W, C) array."""
    if image.ndim != 3 or len(image) > 4:
        raise UserError(
            f"data[{index}] has a tensor of shape {tuple(image.shape)}, which is not an image of shape (C, H, W). "
            "For embeddings, use ltta.EmbeddingDataset."
        )
    if image.is_floating_point():
        if image.min() < 0 or image.max() > 1:
            raise UserError(
                f"data[{index}] has values from {image.min():.2f} to {image.max():.2f}, so it is already normalized. "
                "Create the dataset with transform=None; ltta applies the backbone's own preprocessing."
            )
        image = (image * 255).round().to(torch.uint8)
    return image.permute(1, 2, 0).cpu().numpy()
