"""Evaluating methods from Python, without Hydra and without an output directory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback
from torch.utils.data import Dataset

from ltta.callbacks.metrics import Scores
from ltta.data.dataset import ImageDataset
from ltta.data.order_file import read_order_file
from ltta.data.stream_sampler import load_required_dataset
from ltta.data.stream_sampling import SampledStream, StreamInputs, sample_stream
from ltta.errors import UserError
from ltta.evaluation.embedding_source import EmbeddingDataset, EmbeddingSource
from ltta.evaluation.image_source import ImageSource
from ltta.evaluation.settings import EvaluationSettings
from ltta.evaluation.source import MethodInputs, Source
from ltta.experiment.evaluation import evaluate_zero_shot
from ltta.experiment.results import Cell
from ltta.experiment.summary import count_look_ahead_images
from ltta.experiment.trainer import run_test_loop
from ltta.methods.base import Batch, Task
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.method import MethodSettings, MethodSource, load_method_settings
from ltta.settings.streams import StreamConfig
from ltta.settings.validation import validate_settings
from ltta.utils.logging import show_progress_bars
from ltta.utils.ops import allow_tf32
from ltta.utils.paths import StrPath

type MethodEntry = MethodSource | Mapping[str, Any]

_METRIC_NAMES = ("accuracy", "macro_f1", "head_accuracy", "tail_accuracy", "ece")
_DETECTION_COLUMNS = ("auroc", "fpr95", "zero_shot_auroc", "zero_shot_fpr95")


def evaluate(
    methods: MethodEntry | Iterable[MethodEntry],
    data: StrPath | Dataset | Sequence[Any] | EmbeddingDataset,
    *,
    classes: Iterable[str] | None = None,
    imbalances: float | Iterable[float] = 1,
    seeds: int | Iterable[int] = 0,
    heads: str | Iterable[str] = "label",
    orders: str | Iterable[str] = "shuffled",
    unknowns: str | Iterable[str] = "none",
    max_images: int | None = None,
    views: int | None = None,
    backbone: str = "vit_b16",
    weights: StrPath | None = None,
    prompts: str = "cupl",
    template: str | Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
    data_root: StrPath = "data",
    precision: str = "auto",
    device: str = "auto",
    cache_dir: StrPath | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Run each method on the same long-tailed streams, and return its scores beside zero-shot's.

    Arguments that are not described here are the settings of `ltta run` with the same names, and give the same
    streams. Nothing is written apart from the embedding cache.

    Example:
        >>> results = evaluate(["auto", "tda", {"name": "ltta", "k": 0.1}], "photos", imbalances=10, seeds=range(3))
        >>> results.groupby("method")[["accuracy", "zero_shot_accuracy"]].mean()

    Args:
        methods: Names, `Method` subclasses, or mappings with either under "name" and overrides under the other keys.
        data: A dataset name, directory or table as in `datasets=`; a map-style torch `Dataset` of `(image, label)`
            pairs, without normalization or random transforms; or an `EmbeddingDataset`.
        classes: The class names in label order, for a torch `Dataset` (default: its attribute `classes`) or an
            `EmbeddingDataset`.
        imbalances: The default keeps every image.
        seeds: The seeds of the streams and of the methods.
        heads: Which classes get the most images. A schedule such as "switch:label+flip" changes them mid-stream.
        orders: The orders of the images. "file:PATH" needs `data` to be a dataset name, directory or table.
        unknowns: "held_out:SHARE" holds out a fifth of the classes, whose images become that share of the stream.
        max_images: Truncates each stream.
        views: Views per image. The default is each method's own number.
        backbone: The vision-language model.
        weights: A local file that replaces the backbone's published weights.
        prompts: The kind of prompts. The default adds a dataset's descriptions, if it has any, to its templates.
        template: Prompt templates that replace the dataset's own.
        callbacks: Lightning callbacks. The same objects take part in every stream.
        data_root: The directory that contains the named datasets.
        precision: The precision of the image encoders.
        device: The device of the encoders and the methods.
        cache_dir: The directory of the embedding cache.
        progress: Whether to show progress bars. By default they appear only in a terminal.

    Returns:
        One row per stream and method. The columns are a subset of those of results.csv, with metrics in percent.

    Raises:
        UserError: If an argument or the data is invalid.
    """
    arguments = {
        "classes": _to_list(classes),
        "imbalances": _to_list(imbalances),
        "seeds": _to_list(seeds),
        "heads": _to_list(heads),
        "orders": _to_list(orders),
        "unknowns": _to_list(unknowns),
        "max_images": max_images,
        "views": views,
        "backbone": backbone,
        "weights": weights,
        "prompts": prompts,
        "template": _to_list(template),
        "data_root": data_root,
        "precision": precision,
        "device": device,
        "cache_dir": cache_dir,
    }
    settings = validate_settings(EvaluationSettings, arguments)
    if settings.template and settings.prompts in ("plain", "ensemble"):
        raise UserError(f"prompts={settings.prompts!r} has its own templates. Remove it or template.")
    method_settings = _load_methods(methods)
    float64_methods = [method.display_name for method in method_settings if method.needs_float64]
    pipelines = PipelineFactory(settings, weights_path=settings.weights, float64_methods=float64_methods)

    with show_progress_bars(progress):
        dataset = _load_file_dataset(fspath(data), settings) if isinstance(data, str | PathLike) else None
        source = _create_source(dataset or data, settings, pipelines)
        streams = _sample_streams(source, dataset, settings)
        used_indices = sorted({index for stream in streams.values() for index in stream.indices})
        inputs = [source.prepare(method, settings.views, used_indices) for method in method_settings]
        rows = [
            _evaluate_stream(method, method_inputs, source, config, stream, callbacks, pipelines.device)
            for config, stream in streams.items()
            for method, method_inputs in zip(method_settings, inputs, strict=True)
        ]
    # A column that is None in every row would have the type `object`.
    return pd.DataFrame(rows).astype(dict.fromkeys(_DETECTION_COLUMNS, float))


def _to_list(value: object) -> object:
    """Convert a range, a tuple or an array to a list of Python values. Single values are returned as they are."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _load_methods(methods: MethodEntry | Iterable[MethodEntry]) -> list[MethodSettings]:
    if isinstance(methods, str | type | Mapping | MethodSettings) or not isinstance(methods, Iterable):
        methods = [methods]
    method_settings = [_load_method(entry) for entry in methods]
    if not method_settings:
        raise UserError("methods is empty. Pass at least one name or Method subclass.")
    names = [method.display_name for method in method_settings]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"Two entries of methods are named {name!r}. Give each a 'label'.")
    return method_settings


def _load_method(entry: MethodEntry) -> MethodSettings:
    if not isinstance(entry, Mapping):
        return load_method_settings(entry)
    overrides = dict(entry)
    if "name" not in overrides:
        raise UserError(f"The entry {overrides!r} of methods has no 'name'. Add a method's name or class.")
    return load_method_settings(overrides.pop("name"), **overrides)


def _create_source(data: Any, settings: EvaluationSettings, pipelines: PipelineFactory) -> Source:
    if isinstance(data, EmbeddingDataset):
        return EmbeddingSource(data, settings, pipelines)
    if isinstance(data, ImageDataset):
        return ImageSource.from_files(data, settings, pipelines)
    if hasattr(data, "shape") or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise UserError(
            f"data is a {type(data).__name__}. Pass a path, a map-style Dataset of (image, label) pairs, "
            "or ltta.EmbeddingDataset(embeddings, labels, ...)."
        )
    return ImageSource.from_items(data, settings, pipelines)


def _load_file_dataset(dataset_id: str, settings: EvaluationSettings) -> ImageDataset:
    if settings.classes is not None:
        raise UserError(f"data={dataset_id!r} defines its own class names. Remove classes.")
    return load_required_dataset(dataset_id, settings.data_root)


def _sample_streams(
    source: Source, dataset: ImageDataset | None, settings: EvaluationSettings
) -> dict[StreamConfig, SampledStream]:
    """Sample each point of the grid. `dataset` is None unless the source consists of files."""
    combinations = product(settings.unknowns, settings.imbalances, settings.heads, settings.orders, settings.seeds)
    streams = {}
    for unknown, imbalance, heads, order, seed in combinations:
        config = StreamConfig(imbalance=imbalance, seed=seed, heads=heads, order=order, unknown=unknown)
        ordered_indices = None
        if config.order_path is not None:
            if dataset is None:
                raise UserError(f"orders={order!r} lists files, so data must be a dataset name, directory or table.")
            ordered_indices = read_order_file(config.order_path, dataset)
        inputs = StreamInputs(
            labels=np.asarray(source.labels), num_classes=source.num_classes, ordered_indices=ordered_indices
        )
        streams[config] = sample_stream(config, inputs, settings.max_images)
    return streams


def _select_task_classes(task: Task, class_indices: list[int]) -> Task:
    """Return a task with only the given classes. Precomputed text embeddings have no prompts, and may have no names."""
    return replace(
        task,
        text_embeddings=task.text_embeddings[class_indices],
        prompts=task.prompts and [task.prompts[index] for index in class_indices],
        class_names=task.class_names and [task.class_names[index] for index in class_indices],
    )


def _evaluate_stream(
    settings: MethodSettings,
    inputs: MethodInputs,
    source: Source,
    config: StreamConfig,
    stream: SampledStream,
    callbacks: Sequence[Callback],
    device: torch.device,
) -> dict[str, Cell]:
    """Run a new instance of the method, and zero-shot, on one stream, and return the row."""

    def load_batch(batch_slice: slice) -> Batch:
        return inputs.load_batch(stream.indices[batch_slice])

    labels = torch.tensor(stream.labels)
    task = _select_task_classes(
        replace(inputs.task, seed=config.seed, open_set=config.is_open_set), stream.listed_classes
    )
    method = settings.build(task, true_labels=labels)
    zero_shot_scores = evaluate_zero_shot(task, labels, load_batch, device)
    scores = Scores(labels, len(stream.listed_classes), baseline=zero_shot_scores, allow_unknown=True)
    with allow_tf32(settings.runs_encoder and inputs.precision != "fp32"):
        monitor = run_test_loop(
            method,
            load_batch=load_batch,
            scores=scores,
            device=device,
            callbacks=callbacks,
            chunk_size=inputs.chunk_size,
        )

    metrics = scores.compute()
    zero_shot_metrics = zero_shot_scores.compute()
    return {
        "dataset": source.name,
        "method": settings.display_name,
        "imbalance": config.imbalance,
        "seed": config.seed,
        "images": len(labels),
        **{name: getattr(metrics, name) for name in _METRIC_NAMES},
        **{f"zero_shot_{name}": getattr(zero_shot_metrics, name) for name in _METRIC_NAMES},
        "backbone": inputs.backbone,
        "prompts": inputs.prompts,
        "views": inputs.num_views,
        "precision": inputs.precision,
        "look_ahead": count_look_ahead_images(method, len(labels)),
        "partner": inputs.partner,
        "oracle": settings.is_oracle,
        "heads": config.heads,
        "order": config.order,
        "seconds": monitor.seconds,
        "method_memory_mb": monitor.method_bytes / 1e6,
        "unknown": config.unknown,
        **asdict(scores.compute_detection_metrics()),
        **{f"zero_shot_{name}": value for name, value in asdict(zero_shot_scores.compute_detection_metrics()).items()},
    }
