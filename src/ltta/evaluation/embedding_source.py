"""Precomputed embeddings as a source of streams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.data.class_names import validate_class_count
from ltta.data.dataset import DEFAULT_TEMPLATE
from ltta.data.transforms import TransformConfig
from ltta.encoders.prompts import format_templates
from ltta.errors import UserError
from ltta.evaluation.settings import EvaluationSettings
from ltta.evaluation.source import MethodInputs
from ltta.methods.base import Batch, Task
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.method import MethodSettings

_VIEWS_PER_CHUNK = 4096

type Array = Tensor | np.ndarray


@dataclass(frozen=True)
class EmbeddingDataset:
    """Labelled image embeddings that were computed elsewhere. They need not be normalized.

    Attributes:
        embeddings: Shape (N, D), or (N, V, D) for V views per image, of which the first is unaugmented.
        labels: The class index of each image, shape (N,).
        text_embeddings: One embedding per class, shape (C, D). If None, `evaluate` encodes its `classes` with its
            `backbone`, which must be the model that computed `embeddings`.
        logit_scale: The model's factor from cosine similarities to logits. It is used only with `text_embeddings`.
        partner: The embeddings of an auxiliary encoder, shape (N, D'). Without them, a method such as `auto` runs on
            the backbone alone.
        name: The value of the `dataset` column.
    """

    embeddings: Array
    labels: Array | Sequence[int]
    text_embeddings: Array | None = None
    logit_scale: float = 100.0
    partner: Array | None = None
    name: str = "embeddings"


class EmbeddingSource:
    """A `Source` for an `EmbeddingDataset`.

    Raises:
        UserError: If the shapes are inconsistent, a value is not finite, or a label is not a class index.
    """

    def __init__(self, dataset: EmbeddingDataset, settings: EvaluationSettings, pipelines: PipelineFactory) -> None:
        embeddings = _convert_embeddings(dataset.embeddings, "embeddings", allowed_ndims=(2, 3))
        self._views = embeddings[:, None] if embeddings.ndim == 2 else embeddings
        num_images, _, embed_dim = self._views.shape
        self._auxiliary_embeddings = None
        if dataset.partner is not None:
            self._auxiliary_embeddings = _convert_embeddings(dataset.partner, "partner", allowed_ndims=(2,))
            _check_length(len(self._auxiliary_embeddings), "partner", num_images)

        self._task = _build_task(dataset, settings, pipelines)
        self.num_classes, text_embed_dim = self._task.text_embeddings.shape
        validate_class_count(self.num_classes, source_name=dataset.name)
        if text_embed_dim != embed_dim:
            raise UserError(
                f"The image embeddings have {embed_dim} dimensions and the text embeddings {text_embed_dim}. "
                "Pass text_embeddings or a backbone of the model that computed the image embeddings."
            )
        self.name = dataset.name
        self.labels: Sequence[int] = _convert_labels(dataset.labels, num_images, self.num_classes)
        self._encodes_prompts = dataset.text_embeddings is None
        self._settings = settings

    def prepare(self, method: MethodSettings, num_views: int | None, indices: Sequence[int]) -> MethodInputs:
        """Select the views that `method` takes, of those that exist.

        Raises:
            UserError: If the method runs an encoder, or `num_views` exceeds the number of views.
        """
        if method.runs_encoder:
            raise UserError(f"{method.display_name} runs an encoder, so it cannot use embeddings. Pass images instead.")
        available_views = self._views.shape[1]
        if num_views is not None and num_views > available_views:
            raise UserError(f"views={num_views}, but the embeddings have {available_views} per image.")
        num_views = num_views or min(method.views, available_views)
        auxiliary_embeddings = None if method.partner == "none" else self._auxiliary_embeddings
        auxiliary_embed_dim = 0 if auxiliary_embeddings is None else auxiliary_embeddings.shape[1]
        prompt_kind = "template" if self._settings.template else "plain"
        return MethodInputs(
            task=replace(self._task, auxiliary_embed_dim=auxiliary_embed_dim),
            load_batch=partial(_load_batch, self._views[:, :num_views], auxiliary_embeddings),
            chunk_size=max(1, _VIEWS_PER_CHUNK // num_views),
            backbone=self._settings.backbone if self._encodes_prompts else None,
            prompts=prompt_kind if self._encodes_prompts else None,
            num_views=num_views,
            partner="none" if auxiliary_embeddings is None else "precomputed",
            precision=None,
        )


def _load_batch(views: Tensor, auxiliary_embeddings: Tensor | None, indices: Sequence[int]) -> Batch:
    rows = list(indices)
    return Batch(
        views=F.normalize(views[rows].float(), dim=-1),
        partner=None if auxiliary_embeddings is None else F.normalize(auxiliary_embeddings[rows].float()),
    )


def _build_task(dataset: EmbeddingDataset, settings: EvaluationSettings, pipelines: PipelineFactory) -> Task:
    if dataset.text_embeddings is not None:
        text_embeddings = _convert_embeddings(dataset.text_embeddings, "text_embeddings", allowed_ndims=(2,))
        if settings.classes is not None and len(settings.classes) != len(text_embeddings):
            raise UserError(
                f"classes has {len(settings.classes)} names, but text_embeddings has {len(text_embeddings)} rows."
            )
        return Task(
            text_embeddings=F.normalize(text_embeddings.float().cpu()),
            logit_scale=float(dataset.logit_scale),
            class_names=settings.classes or (),
        )
    if settings.classes is None:
        raise UserError("The EmbeddingDataset has no text_embeddings. Pass them, or classes=[...] in label order.")
    if settings.prompts == "ensemble":
        raise UserError("prompts='ensemble' needs images. With embeddings, pass the templates as template=[...].")
    pipeline = pipelines.create_pipeline(
        backbone_name=settings.backbone,
        class_names=settings.classes,
        prompts=format_templates(settings.classes, settings.template or [DEFAULT_TEMPLATE]),
        transform_config=TransformConfig(),
    )
    return pipeline.build_task()


def _convert_embeddings(array: Array, parameter_name: str, allowed_ndims: tuple[int, ...]) -> Tensor:
    """Return `array` as a tensor in its own precision, without copying it."""
    if not isinstance(array, Tensor | np.ndarray):
        raise UserError(f"{parameter_name} is a {type(array).__name__}. Pass a tensor or a NumPy array.")
    tensor = torch.as_tensor(array).detach()
    if tensor.ndim not in allowed_ndims or tensor.numel() == 0:
        raise UserError(f"{parameter_name} has the shape {tuple(tensor.shape)}. It needs one row per item.")
    if not tensor.isfinite().all():
        raise UserError(f"{parameter_name} contains NaN or infinite values. Remove those rows.")
    return tensor


def _convert_labels(labels: Array | Sequence[int], num_images: int, num_classes: int) -> list[int]:
    label_array = labels.cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if label_array.ndim != 1 or not np.issubdtype(label_array.dtype, np.integer):
        raise UserError(
            f"labels has the shape {label_array.shape} and the type {label_array.dtype}. Pass class indices."
        )
    _check_length(len(label_array), "labels", num_images)
    if label_array.min() < 0 or label_array.max() >= num_classes:
        raise UserError(f"labels range from {label_array.min()} to {label_array.max()}, for {num_classes} classes.")
    return label_array.tolist()


def _check_length(length: int, parameter_name: str, num_images: int) -> None:
    if length != num_images:
        raise UserError(f"{parameter_name} has {length} rows, but embeddings has {num_images}.")
