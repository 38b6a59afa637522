"""The dataset and stream settings on which methods are compared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ltta.experiment.results import ResultRow
from ltta.reporting.names import describe_setting, get_axis_title, get_value_name

STREAM_AXES = (
    "backbone",
    "precision",
    "split",
    "imbalance",
    "corruption",
    "order",
    "heads",
    "domain",
    "unknown",
    "max_images",
)
"""The columns of results.csv that define a stream, apart from its dataset and seed."""
SETTING_AXES = ("dataset", *STREAM_AXES, "shots")

# The values that captions omit.
_DEFAULT_VALUES = {
    "split": "test",
    "corruption": "none",
    "order": "shuffled",
    "heads": "label",
    "domain": "none",
    "unknown": "none",
    "max_images": "None",
    "shots": "None",
}
_SCHEDULE_PREFIXES = ("switch:", "drift:", "mix:")
_MAX_LISTED_VALUES = 5


@dataclass(frozen=True)
class Setting:
    """One value of each of `SETTING_AXES`, as text. Methods are comparable if they have the same setting."""

    values: tuple[str, ...]

    @classmethod
    def from_row(cls, row: ResultRow) -> Self:
        """Return the setting of a row of results.csv. Only the rows of GLA experiments have `shots`."""
        return cls(tuple(to_text(getattr(row, axis, _DEFAULT_VALUES.get(axis))) for axis in SETTING_AXES))

    def __getitem__(self, axis: str) -> str:
        return self.values[SETTING_AXES.index(axis)]

    def has_default(self, axis: str) -> bool:
        """Return whether `axis` has the value that captions omit."""
        return is_default_value(axis, self[axis])

    @property
    def is_changing(self) -> bool:
        """Whether the stream is anything but a random order of one distribution over the listed classes."""
        has_schedule = any(self[axis].startswith(_SCHEDULE_PREFIXES) for axis in ("heads", "corruption"))
        return has_schedule or not all(self.has_default(axis) for axis in ("order", "domain", "unknown"))

    def without(self, *axes: str) -> Self:
        """Return a key that is equal for the settings that differ only in `axes`."""
        pairs = zip(SETTING_AXES, self.values, strict=True)
        return replace(self, values=tuple("" if axis in axes else value for axis, value in pairs))


def to_text(value: object) -> str:
    """Convert a value to text, escaping the lone surrogates of an undecodable file name, which pandas rejects."""
    return str(value).encode(errors="backslashreplace").decode()


def is_default_value(axis: str, value: str) -> bool:
    """Return whether captions omit this value of `axis`."""
    return _DEFAULT_VALUES.get(axis) == value


def list_values(settings: Iterable[Setting], axis: str) -> list[str]:
    """Return the distinct values of `axis`, in order of first appearance."""
    return list(dict.fromkeys(setting[axis] for setting in settings))


def describe_shared_values(settings: Sequence[Setting], axes: Iterable[str]) -> list[str]:
    """Describe each of `axes` that has one value in all `settings`, unless it is the default."""
    shared_axes = [axis for axis in axes if len(list_values(settings, axis)) == 1]
    return [describe_setting(axis, settings[0][axis]) for axis in shared_axes if not settings[0].has_default(axis)]


def describe_averaged_values(settings: Sequence[Setting], axes: Iterable[str]) -> list[str]:
    """Describe each of `axes` that has several values, as in "mean over 3 imbalance ratios (10, 20, 50)"."""
    descriptions = []
    for axis in axes:
        values = list_values(settings, axis)
        if len(values) > 1:
            plural = f"{get_axis_title(axis).removesuffix('s')}s"
            titles = ", ".join(get_value_name(axis, value).display for value in values)
            listed_values = f" ({titles})" if len(values) <= _MAX_LISTED_VALUES else ""
            descriptions.append(f"{len(values)} {plural}{listed_values}")
    return [f"mean over {' and '.join(descriptions)}"] if descriptions else []
