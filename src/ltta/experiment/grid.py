"""Expansion of a run's settings into a grid of jobs. This module must not import torch."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, override

from ltta.data.factory import is_dataset_available
from ltta.data.registry import format_setup_advice, list_dataset_sources
from ltta.errors import UserError
from ltta.settings.method import MethodSettings
from ltta.settings.run import RunSettings
from ltta.settings.streams import StreamConfig
from ltta.utils.hashing import compute_fingerprint

logger = logging.getLogger(__name__)

_MAX_NAME_COMPONENT_LENGTH = 40
_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_.+-]|^\.")


@dataclass(frozen=True, kw_only=True)
class StreamSpec(StreamConfig):
    """One point of the grid: a value of each setting that defines a stream, independently of the method."""

    backbone: str
    dataset_id: str


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """The evaluation of one classifier on one stream, which produces one row of results.csv."""

    spec: StreamSpec

    @property
    @abstractmethod
    def method_name(self) -> str:
        """The value of the row's `method` column."""

    @property
    def qualifiers(self) -> tuple[str, ...]:
        """The `key=value` strings that distinguish this job from others with the same `spec` and `method_name`."""
        return ()

    @property
    def name(self) -> str:
        """The name of the job's directory, unique within a run. If it changed, completed jobs would run again."""
        spec = self.spec
        prefix = make_safe_file_name(
            [Path(spec.dataset_id).name, self.method_name, f"imb{spec.imbalance:g}", f"seed{spec.seed}"]
        )
        # These axes are omitted at their defaults, so that jobs from before they existed keep their names.
        optional_values = () if spec.has_default_sources else (spec.domain, spec.unknown)
        fingerprint = compute_fingerprint(
            spec.backbone,
            spec.dataset_id,
            spec.corruption,
            spec.imbalance,
            spec.heads,
            spec.order,
            self.method_name,
            self.qualifiers,
            *optional_values,
        )
        return f"{prefix}_{fingerprint[:8]}"


@dataclass(frozen=True, kw_only=True)
class StreamJob(Job):
    """One test-time method on one stream.

    Attributes:
        method: The method's settings, with the run's preset applied.
        num_views: The number of views per image.
        tuned_on_test: Whether the settings were selected on this dataset's test labels.
    """

    method: MethodSettings
    num_views: int
    tuned_on_test: bool

    @property
    @override
    def method_name(self) -> str:
        return self.method.display_name


def make_safe_file_name(components: list[str]) -> str:
    """Join `components` into a portable file name, appending a hash if any had to be shortened or sanitized."""
    safe_components = [_UNSAFE_CHARACTERS.sub("-", text[-_MAX_NAME_COMPONENT_LENGTH:]) for text in components]
    if safe_components != components:
        safe_components.append(compute_fingerprint(components)[:6])
    return "_".join(safe_components)


def filter_available_datasets(settings: RunSettings, *, log_missing: bool = True) -> list[str]:
    """Return the entries of `settings.datasets` that are on disk. With `log_missing`, log how to get the others.

    Raises:
        UserError: If no dataset is available.
    """
    available_ids = [name for name in settings.datasets if is_dataset_available(name, settings.data_root)]
    missing_ids = [name for name in settings.datasets if name not in available_ids]
    if not missing_ids:
        return available_ids

    message = _format_missing_datasets(missing_ids, settings.data_root)
    if not available_ids:
        raise UserError(
            f"{message}\nIf they are elsewhere, set data_root=DIR. To try ltta without a dataset, use +exp=demo."
        )
    if log_missing:
        logger.warning("%s\nRunning on %d of %d datasets.", message, len(available_ids), len(settings.datasets))
    return available_ids


def list_stream_specs(settings: RunSettings, dataset_ids: Sequence[str]) -> list[StreamSpec]:
    """Return every combination of `dataset_ids` and the other stream axes. The backbone varies slowest."""
    axes: dict[str, Sequence[Any]] = {
        "backbone": settings.backbones,
        "dataset_id": dataset_ids,
        "domain": settings.domains,
        "unknown": settings.unknowns,
        "corruption": settings.corruptions,
        "imbalance": settings.imbalances,
        "heads": settings.heads,
        "order": settings.orders,
        "seed": settings.seeds,
    }
    return [StreamSpec(**dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def list_jobs(settings: RunSettings, dataset_ids: Sequence[str]) -> list[StreamJob]:
    """Return one job per stream and method, in the order in which they run."""
    jobs = []
    for spec, default_method in product(list_stream_specs(settings, dataset_ids), settings.methods):
        preset_methods = settings.per_set.get(default_method.display_name, {})
        method = preset_methods.get(spec.dataset_id, default_method)
        jobs.append(
            StreamJob(
                spec=spec,
                method=method,
                num_views=settings.views or method.views,
                tuned_on_test=spec.dataset_id in preset_methods,
            )
        )
    return jobs


def _format_missing_datasets(names: list[str], data_root: Path) -> str:
    lines = [f"Not found under data_root={data_root}: {', '.join(names)}."]
    for name in names:
        dataset_spec = list_dataset_sources()[name]
        if (data_root / dataset_spec.directory).exists():
            lines.append(f"  {name} is missing {dataset_spec.find_missing_paths(data_root)[0]}")
    lines.append(format_setup_advice(names, data_root))
    return "\n".join(lines)
