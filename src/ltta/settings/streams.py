"""The settings that define a stream, and the validation of those that change along it. See docs/streams.md."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ltta.errors import UserError, make_unknown_name_error
from ltta.settings.validators import parse_kind_and_level, validate_corruption

OWN_DATASET = "self"
"""Stands for the stream's entry of `datasets`, in a schedule of domains."""
HELD_OUT = "held_out"
"""The source of unknown images that are classes of the stream's own dataset."""
FLIPPED_RANKING = "flip"
"""Stands for the reverse of the preceding ranking, in a schedule of head classes."""

_SCHEDULE_KINDS = ("switch", "drift", "mix")
_HEAD_RANKINGS = ("label", "reversed", "random", "size")
_MAX_SCHEDULE_LENGTH = 100
_MIN_UNKNOWN_SHARE = 0.001
_MAX_UNKNOWN_SHARE = 0.99


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Several values of one setting, written `KIND:A+B+...`.

    Attributes:
        kind: `switch` uses the values in turn, `drift` interpolates between them, and `mix` interleaves them.
        values: The values, in order.
    """

    kind: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.kind}:{'+'.join(self.values)}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the schedule that `text` describes, or None if it is a single value.

        Raises:
            UserError: If a value is empty, or there are too few or too many.
        """
        kind, level = parse_kind_and_level(text)
        if kind not in _SCHEDULE_KINDS:
            return None
        values = tuple(value.strip() for value in level.split("+"))
        if not all(values) or not 2 <= len(values) <= _MAX_SCHEDULE_LENGTH:
            raise UserError(f"'{text}' needs 2 to {_MAX_SCHEDULE_LENGTH} values joined by '+', as in {kind}:A+B.")
        return cls(kind=kind, values=values)


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """One value of each grid axis that selects, orders or corrupts the images of a dataset."""

    imbalance: float
    seed: int
    heads: str = "label"
    order: str = "shuffled"
    corruption: str = "none"
    domain: str = "none"
    unknown: str = "none"

    @property
    def order_path(self) -> Path | None:
        """The file that lists the images, if `order` is `file:PATH`."""
        kind, path = parse_kind_and_level(self.order)
        return Path(path).expanduser() if kind == "file" else None

    @property
    def has_default_sources(self) -> bool:
        """Whether the stream has neither another domain nor unknown images."""
        return self.domain == self.unknown == "none"

    @property
    def is_open_set(self) -> bool:
        """Whether the stream has unknown images, which a method may then reject."""
        return self.unknown != "none"


def parse_unknown(unknown: str) -> tuple[str, float]:
    """Split a valid `SOURCE:SHARE` at its last colon. "none" has the share 0."""
    if unknown == "none":
        return unknown, 0.0
    source, _, share = unknown.rpartition(":")
    return source, float(share)


def list_additional_datasets(domains: Iterable[str], unknowns: Iterable[str]) -> list[str]:
    """Return the ids of the datasets that entries of `domains` and `unknowns` take images from."""
    schedules = filter(None, map(Schedule.parse, domains))
    domain_ids = [value for schedule in schedules for value in schedule.values if value != OWN_DATASET]
    unknown_ids = [source for source, _ in map(parse_unknown, unknowns) if source not in ("none", HELD_OUT)]
    return list(dict.fromkeys([*domain_ids, *unknown_ids]))


def validate_heads(heads: str) -> str:
    """Return a ranking of the classes, or a `switch` or `drift` schedule of rankings, in canonical form.

    Raises:
        UserError: If a ranking is unknown, or the schedule is a `mix` or starts with `flip`.
    """
    schedule = Schedule.parse(heads)
    if heads == FLIPPED_RANKING or (schedule is not None and schedule.values[0] == FLIPPED_RANKING):
        raise UserError(f"In heads='{heads}', flip has no ranking to reverse. Put one first, as in switch:label+flip.")
    if schedule is None:
        return _validate_ranking(heads, valid_names=_HEAD_RANKINGS)
    if schedule.kind == "mix":
        raise UserError(f"heads='{heads}' would give constant class frequencies. Use switch or drift.")
    return _validate_values(schedule, lambda value: _validate_ranking(value, (*_HEAD_RANKINGS, FLIPPED_RANKING)))


def validate_corruption_schedule(corruption: str) -> str:
    """Return a corruption, or a schedule of corruptions, in canonical form.

    Raises:
        UserError: If `validate_corruption` rejects a value.
    """
    schedule = Schedule.parse(corruption)
    return validate_corruption(corruption) if schedule is None else _validate_values(schedule, validate_corruption)


def validate_domain(domain: str) -> str:
    """Return "none", or a schedule of dataset ids in canonical form. The ids are checked when they are loaded.

    Raises:
        UserError: If `domain` is neither.
    """
    if domain == "none":
        return domain
    schedule = Schedule.parse(domain)
    if schedule is None:
        raise UserError(
            f"domains='{domain}' must be none, or switch, drift or mix with datasets, "
            f"as in switch:{OWN_DATASET}+imagenet_sketch."
        )
    return str(schedule)


def validate_unknown(unknown: str) -> str:
    """Return "none", or `SOURCE:SHARE` in canonical form: "held_out:0.50" becomes "held_out:0.5".

    Raises:
        UserError: If the source is missing, or the share is out of range.
    """
    if unknown == "none":
        return unknown
    try:
        source, share = parse_unknown(unknown)
    except ValueError:
        source, share = "", 0.0
    if source in ("", "none") or not _MIN_UNKNOWN_SHARE <= share <= _MAX_UNKNOWN_SHARE:
        raise UserError(
            f"unknowns='{unknown}' must be none, {HELD_OUT}:SHARE or DATASET:SHARE, "
            f"with a share from {_MIN_UNKNOWN_SHARE:g} to {_MAX_UNKNOWN_SHARE:g}."
        )
    return f"{source}:{share:g}"


def check_order_files(orders: Iterable[str], heads: Iterable[str], domains: Iterable[str] = ()) -> None:
    """Raise `UserError` if a grid combines an order file with a schedule that would reorder or replace its images."""
    file_orders = [order for order in orders if parse_kind_and_level(order)[0] == "file"]
    schedules = [value for value in (*heads, *domains) if Schedule.parse(value) is not None]
    if file_orders and schedules:
        raise UserError(
            f"orders='{file_orders[0]}' fixes the images and their order, which '{schedules[0]}' would change. "
            "Run them in separate commands."
        )


def _validate_ranking(ranking: str, valid_names: Collection[str]) -> str:
    if ranking not in valid_names:
        raise make_unknown_name_error("heads ranking", ranking, valid_names)
    return ranking


def _validate_values(schedule: Schedule, validate_value: Callable[[str], str]) -> str:
    return str(Schedule(kind=schedule.kind, values=tuple(map(validate_value, schedule.values))))
