"""The subset of W&B's sweep file format that local sweeps support."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import BaseModel, Field, field_validator, model_validator

from ltta.errors import UserError
from ltta.experiment.results import METRIC_COLUMNS
from ltta.hpo.overrides import configures_logger, get_config_key
from ltta.settings.run import STREAM_GRID_AXES
from ltta.settings.validation import StrictModel, validate_settings
from ltta.utils.file_io import read_yaml
from ltta.utils.formats import Payload

DEFAULT_TRIAL_COUNT = 20
MAX_TRIALS = 10_000
SWEEPS_DIRECTORY = "sweeps"
"""The subdirectory of a `--config-dir` that holds sweep files, and of `ltta tune`'s output that holds its sweeps."""

_BUILTIN_SWEEP_DIRECTORY = Path(str(files("ltta.sweeps")))
_BUILTIN_SPACE_DIRECTORY = _BUILTIN_SWEEP_DIRECTORY / "methods"
_UNSWEEPABLE_KEYS = ("output_dir", "split", "oracle")
# Trials that differed in these keys would be scored on different images, so the best would be the easiest stream.
_STREAM_KEYS = (*(axis for axis in STREAM_GRID_AXES if axis != "backbones"), "data_root", "max_images", "shots")
_MAXIMIZED_METRIC_SUFFIXES = ("accuracy", "macro_f1", "auroc")
_MAX_SAMPLE_VALUES = 16

type SearchMethod = Literal["grid", "random", "bayes"]
type Goal = Literal["maximize", "minimize"]
type ParameterValues = dict[str, object]
"""Maps each swept config key, such as "method.eta", to its value in one trial."""


class Parameter(StrictModel):
    """The search space of one config key: a list of `values`, or the range from `min` to `max`."""

    values: list[object] | None = Field(default=None, min_length=1)
    distribution: Literal["constant", "categorical", "uniform", "int_uniform", "log_uniform_values"] | None = None
    min: int | float | None = None
    max: int | float | None = None

    @property
    def is_constant(self) -> bool:
        """Whether the parameter has only one value."""
        return self.values is not None and len(self.values) == 1

    @property
    def is_logarithmic(self) -> bool:
        """Whether the range is sampled uniformly on a logarithmic scale."""
        return self.distribution == "log_uniform_values"

    @property
    def is_integer_range(self) -> bool:
        """Whether the range contains only integers. Without a `distribution`, the types of the bounds decide."""
        if self.distribution is None:
            return isinstance(self.min, int) and isinstance(self.max, int)
        return self.distribution == "int_uniform"

    def contains(self, value: object) -> bool:
        """Return whether a search can produce `value`."""
        if self.values:
            return value in self.values
        assert self.min is not None and self.max is not None
        if not isinstance(value, int | float):
            return False
        return self.min <= value <= self.max and (not self.is_integer_range or value == int(value))

    def list_sample_values(self) -> list[object]:
        """Return a few values for validation: the first of `values`, or the middle and the bounds of the range."""
        if self.values:
            return self.values[:_MAX_SAMPLE_VALUES]
        assert self.min is not None and self.max is not None
        convert = int if self.is_integer_range else float
        return [convert(value) for value in ((self.min + self.max) / 2, self.min, self.max)]

    def encode(self, value: object) -> float:
        """Map a value to a numeric coordinate: its index in `values`, or for a range the value itself."""
        if self.values:
            return self.values.index(value)
        assert isinstance(value, int | float)
        return value

    def decode(self, coordinate: float) -> object:
        """Invert `encode`."""
        return self.values[int(coordinate)] if self.values else coordinate

    def to_dict(self) -> Payload:
        """Return the parameter's entry in a sweep directory's `sweep.yaml`."""
        return {"values": self.values, "distribution": self.distribution, "min": self.min, "max": self.max}

    @model_validator(mode="before")
    @classmethod
    def _convert_constant_to_list(cls, fields: object) -> object:
        if not isinstance(fields, dict) or "value" not in fields:
            return fields
        converted = dict(fields)
        converted["values"] = [converted.pop("value")]
        return converted

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if not self.values and (self.min is None or self.max is None or self.min > self.max):
            raise ValueError(f"expected values, or a range with min <= max, but got min={self.min}, max={self.max}")
        if self.is_logarithmic and (self.min is None or self.min <= 0):
            raise ValueError(f"distribution=log_uniform_values requires min > 0, but got min={self.min}")
        return self


class Metric(BaseModel):
    """The column of results.csv whose mean selects the best trial. As in W&B, `goal` defaults to "minimize"."""

    name: str = "accuracy"
    goal: Goal = "minimize"

    def compute_objective(self, scores: Mapping[str, float]) -> float:
        """Return the metric from `scores`, negated if necessary so that higher is better."""
        score = scores[self.name]
        return score if self.goal == "maximize" else -score

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if name not in METRIC_COLUMNS:
            raise ValueError(f"it should be a measured column of results.csv: {', '.join(METRIC_COLUMNS)}")
        return name


class SweepConfig(BaseModel):
    """A sweep file. Keys that only the W&B service uses, such as `project`, are ignored.

    Attributes:
        method: The search algorithm.
        metric: The objective.
        parameters: The search space of each swept config key.
        command: The command line of a W&B agent. Local sweeps use only its Hydra arguments.
        run_cap: The maximum number of trials.
    """

    method: SearchMethod
    metric: Metric = Metric(goal="maximize")
    parameters: dict[str, Parameter] = Field(min_length=1)
    command: list[object] = []
    run_cap: int | None = Field(default=None, ge=1)

    def contains(self, values: ParameterValues) -> bool:
        """Return whether `values` is a point of the search space."""
        return all(parameter.contains(values[key]) for key, parameter in self.parameters.items())

    def get_sample_point(self, index: int) -> ParameterValues:
        """Return the point in which each parameter has its sample value at `index`, modulo the number of those."""
        sample_values = {key: parameter.list_sample_values() for key, parameter in self.parameters.items()}
        return {key: values[index % len(values)] for key, values in sample_values.items()}

    def to_dict(self) -> Payload:
        """Return the search's entry in `sweep.yaml`. It omits `run_cap`, so that a resumed sweep can be extended."""
        return {
            "method": self.method,
            "metric": {"name": self.metric.name, "goal": self.metric.goal},
            "parameters": {key: parameter.to_dict() for key, parameter in self.parameters.items()},
        }


def override_metric(metric: Metric, *, name: str | None, goal: Goal | None) -> Metric:
    """Apply `--metric` and `--goal`. Given only `name`, accuracies, F1 and AUROC are maximized, and the rest minimized.

    Raises:
        UserError: If `name` is not a measured column.
    """
    if name is None:
        return Metric(name=metric.name, goal=goal or metric.goal)
    default_goal = "maximize" if name.endswith(_MAXIMIZED_METRIC_SUFFIXES) else "minimize"
    return validate_settings(Metric, {"name": name, "goal": goal or default_goal}, prefix="metric.")


def check_trial_count(trial_count: int) -> None:
    """Raise `UserError` if `trial_count` exceeds `MAX_TRIALS`."""
    if trial_count > MAX_TRIALS:
        raise UserError(f"The sweep has {trial_count:,} trials; the limit is {MAX_TRIALS:,}. Pass a smaller --count.")


def find_sweep_file(path_or_name: str, config_directories: Sequence[Path] = ()) -> Path:
    """Resolve the path of a sweep file, or the name of one in `config_directories` or built in, such as "eta".

    Raises:
        UserError: If `path_or_name` is neither.
    """
    if Path(path_or_name).is_file():
        return Path(path_or_name)
    paths_by_name = _list_sweep_files(config_directories, _BUILTIN_SWEEP_DIRECTORY, _BUILTIN_SPACE_DIRECTORY)
    if path_or_name not in paths_by_name:
        names = ", ".join(sorted(paths_by_name))
        raise UserError(f"There is no sweep file {path_or_name}. Pass its path, or one of: {names}.")
    return paths_by_name[path_or_name]


def find_search_space(method_name: str, config_directories: Sequence[Path] = ()) -> Path | None:
    """Return the sweep file that is named after a method, in `config_directories` or built in, if there is one."""
    return _list_sweep_files(config_directories, _BUILTIN_SPACE_DIRECTORY).get(method_name)


def load_sweep_config(path: Path, search_method: SearchMethod | None = None) -> SweepConfig:
    """Read and validate a sweep file.

    Args:
        path: The YAML file.
        search_method: If set, it replaces the file's `method`.

    Raises:
        UserError: If the file is invalid, or describes a search that local sweeps do not support.
    """
    try:
        content = dict(read_yaml(path))
    except FileNotFoundError as error:
        raise UserError(f"There is no sweep file {path}. Check the path.") from error
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{path} is not a sweep file in YAML. Start from a file in sweeps/.") from error
    if search_method is not None:
        content["method"] = search_method
    try:
        sweep = validate_settings(SweepConfig, content)
    except UserError as error:
        raise UserError(f"In {path}: {error}") from error

    for key, parameter in sweep.parameters.items():
        _check_parameter(key, parameter, sweep.method)
    return sweep


def _check_parameter(key: str, parameter: Parameter, search_method: SearchMethod) -> None:
    if search_method == "grid" and not parameter.values:
        raise UserError(f"method=grid requires a list of values for {key}. Add one, or use method: random.")
    config_key = get_config_key(key)
    if configures_logger(key) or config_key in _UNSWEEPABLE_KEYS:
        raise UserError(f"{key} cannot be swept. Set it on the command line.")
    if config_key in _STREAM_KEYS and not parameter.is_constant:
        raise UserError(
            f"{key} cannot be swept, because trials on different streams are not comparable. Set {config_key}=... on "
            "the command line, where it applies to every trial, or run one sweep per value."
        )


def _list_sweep_files(config_directories: Sequence[Path], *builtin_directories: Path) -> dict[str, Path]:
    """Return the sweep files by name. Earlier directories take precedence."""
    directories = [*(directory / SWEEPS_DIRECTORY for directory in config_directories), *builtin_directories]
    return {path.stem: path for directory in reversed(directories) for path in directory.glob("*.yaml")}
