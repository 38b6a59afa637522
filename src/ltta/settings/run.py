"""The settings of a run over a grid of streams."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ltta.errors import UserError
from ltta.settings.gla import Count, GlaSettings
from ltta.settings.lightning import (
    STAGES_BY_CALLBACK_NAME,
    ComponentConfig,
    Stage,
    check_trainer_config,
    format_ablation,
    migrate_lightning_settings,
    resolve_device,
    select_result_affecting_arguments,
)
from ltta.settings.method import MethodSettings, ViewCount
from ltta.settings.option_types import BackboneName
from ltta.settings.streams import (
    HELD_OUT,
    check_order_files,
    parse_unknown,
    validate_corruption_schedule,
    validate_domain,
    validate_heads,
    validate_unknown,
)
from ltta.settings.validation import StrictModel
from ltta.settings.validators import validate_order
from ltta.utils.paths import get_cache_directory

STREAM_GRID_AXES = (
    "datasets",
    "imbalances",
    "seeds",
    "heads",
    "orders",
    "corruptions",
    "domains",
    "unknowns",
    "backbones",
)
"""The settings whose every combination of values is one stream."""

# Directories may move between the start of a run and its resumption. Image contents are checked per stream.
_RESULT_INDEPENDENT_FIELDS = {"name", "data_root", "device", "logger", "output_dir", "cache_dir", "config_dirs"}


def ensure_list(value: object) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list that contains it."""
    return value if isinstance(value, list) else [value]


def _require_non_empty[Item](values: list[Item]) -> list[Item]:
    if not values:
        raise ValueError("it needs at least one entry")
    return values


def _deduplicate[Item](values: list[Item]) -> list[Item]:
    """Keep the first occurrence of each value. The values need not be hashable."""
    unique_values = []
    for value in values:
        if value not in unique_values:
            unique_values.append(value)
    return unique_values


def _apply_default_cache_directory(path: object) -> object:
    return path or get_cache_directory() / "embeddings"


type GridAxis[Item] = Annotated[
    list[Item], BeforeValidator(ensure_list), AfterValidator(_require_non_empty), AfterValidator(_deduplicate)
]
"""One axis of the grid: a non-empty list without duplicates, which a single value can stand for."""

# Hydra parses a name or a path that consists of digits as a number, hence the conversions to `str`.
DatasetId = Annotated[str, BeforeValidator(str)]
ExpandedPath = Annotated[Path, BeforeValidator(str), AfterValidator(Path.expanduser)]
CacheDirectory = Annotated[ExpandedPath, BeforeValidator(_apply_default_cache_directory)]
Imbalance = Annotated[float, Field(ge=1, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
HeadRanking = Annotated[str, AfterValidator(validate_heads)]
Order = Annotated[str, AfterValidator(validate_order)]
UnknownImages = Annotated[str, AfterValidator(validate_unknown)]
PromptKind = Literal["plain", "template", "cupl", "ensemble"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "int8"]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]


class RuntimeSettings(StrictModel):
    """The precision and device of the encoders, and the location of their embedding cache."""

    precision: Precision = "auto"
    device: Device = "auto"
    cache_dir: CacheDirectory = Field(default=None, validate_default=True)


class RunSettings(RuntimeSettings):
    """The validated settings of a run.

    The field names are the keys of `configs/config.yaml`, which `docs/experiments.md` describes. They are stored in
    the `config.yaml` of each output directory.

    Attributes:
        methods: The methods to run. It also holds the single method that `method=` selects.
        backbones: The backbones to run. It also holds the single backbone that `backbone=` selects.
        per_set: The method settings after applying `preset`, by method display name and then by dataset.
        oracle: Whether the settings were selected on the streams that they are evaluated on.
        trainer: The `_target_` and the arguments of the `Trainer`.
        callbacks: The callbacks by name, in the order in which they run.
        logger: The loggers by name.
        config_dirs: The directories given with `--config-dir`, in or beside which the user's modules are found.
    """

    name: str
    datasets: GridAxis[DatasetId]
    data_root: ExpandedPath
    split: Literal["test", "val", "rest"]
    imbalances: GridAxis[Imbalance]
    seeds: GridAxis[Seed]
    heads: GridAxis[HeadRanking]
    orders: GridAxis[Order]
    corruptions: GridAxis[Annotated[str, AfterValidator(validate_corruption_schedule)]]
    domains: GridAxis[Annotated[str, AfterValidator(validate_domain)]] = Field(default=["none"])
    unknowns: GridAxis[UnknownImages] = Field(default=["none"])
    max_images: Count | None
    methods: GridAxis[MethodSettings]
    views: ViewCount | None
    preset: str | None
    per_set: dict[str, dict[str, MethodSettings]]
    backbones: GridAxis[BackboneName]
    weights: ExpandedPath | None
    prompts: PromptKind
    prior: ExpandedPath | None
    oracle: bool
    shots: GridAxis[Count | None]
    gla: GlaSettings | None = None
    trainer: ComponentConfig
    callbacks: dict[str, ComponentConfig]
    logger: dict[str, ComponentConfig]
    output_dir: ExpandedPath
    config_dirs: list[ExpandedPath] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _resolve_lightning_settings(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        migrated_values = migrate_lightning_settings(values)
        check_trainer_config(migrated_values["trainer"])
        device = values.get("device", "auto")
        if isinstance(device, str):
            migrated_values["device"] = resolve_device(device, migrated_values["trainer"])
        return migrated_values

    @model_validator(mode="after")
    def _check_stream_axes(self) -> Self:
        check_order_files(self.orders, self.heads, self.domains)
        if self.gla is not None and any(parse_unknown(unknown)[0] == HELD_OUT for unknown in self.unknowns):
            raise UserError(f"A GLA experiment trains on every class, so use unknowns=DATASET:SHARE, not {HELD_OUT}.")
        return self

    @property
    def skipped_stages(self) -> tuple[Stage, ...]:
        """The stages of the method whose callbacks have been removed."""
        return tuple(stage for name, stage in STAGES_BY_CALLBACK_NAME.items() if name not in self.callbacks)

    @property
    def ablation(self) -> str:
        """The value of the `ablation` column of results.csv."""
        return format_ablation(self.callbacks)

    def get_result_affecting_settings(self) -> dict[str, Any]:
        """Return, as JSON values, the settings that must be unchanged for a run to resume."""
        return select_result_affecting_settings(self.model_dump(mode="json"))


def select_result_affecting_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a run's stored settings that can change a result, with the Lightning settings migrated."""
    migrated_values = migrate_lightning_settings(values)
    # Settings from before these axes existed lack them.
    for axis in ("domains", "unknowns"):
        migrated_values.setdefault(axis, ["none"])
    migrated_values["trainer"] = select_result_affecting_arguments(migrated_values["trainer"])
    return {key: value for key, value in migrated_values.items() if key not in _RESULT_INDEPENDENT_FIELDS}
