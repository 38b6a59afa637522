"""Arranging results as one row per method, and averaging each row over sets of settings.

The tables that compare methods and the figures beside them are built from these rows, so they show the same values.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

lazy import pandas as pd

from ltta.reporting.aggregation import ZERO_SHOT_METHOD, SeedGroup, partition_groups
from ltta.reporting.cells import MISSING_VALUE, Cell, Name, ScoreSet, mark_best_scores
from ltta.reporting.estimates import Estimate, average_estimates
from ltta.reporting.formats import Table
from ltta.reporting.names import describe_setting, join_names
from ltta.reporting.published_results import get_published_scores
from ltta.reporting.setting import SETTING_AXES, Setting, describe_averaged_values, describe_shared_values

ZERO_SHOT_NAME = Name("zero-shot", "Zero-shot")
MAIN_METRICS = {"accuracy": "Acc.", "macro_f1": "F1"}
"""The column title of each metric that most tables show."""

_LOWER_IS_BETTER_METRICS = ("fpr95",)


@dataclass(frozen=True, kw_only=True)
class MethodRow:
    """One method variant, its zero-shot baseline or its published scores, on every setting that it has.

    Attributes:
        name: The row's label.
        source: Which scores of `groups` the row shows.
        groups: The results that the scores come from.
    """

    name: Name
    source: Literal["method", "zero_shot", "published"]
    groups: dict[Setting, SeedGroup] = field(default_factory=dict)

    @property
    def is_eligible(self) -> bool:
        """Whether its scores can be the best of a table."""
        if self.source == "method":
            return all(group.is_eligible for group in self.groups.values())
        return self.source == "zero_shot"

    def estimate(self, metric: str, settings: Iterable[Setting]) -> Estimate | None:
        """Return the mean of `metric` over `settings`, or None unless the row has a score for each."""
        return average_estimates([self._estimate_setting(metric, setting) for setting in settings])

    def _estimate_setting(self, metric: str, setting: Setting) -> Estimate | None:
        group = self.groups.get(setting)
        if group is None:
            return None
        if self.source == "published":
            published_scores = get_published_scores(group)
            return published_scores.estimates.get(metric) if published_scores else None
        return group.estimate(metric if self.source == "method" else f"zero_shot_{metric}")


@dataclass(frozen=True)
class Column:
    """A column of a table, or a point of a figure: the mean over `settings`."""

    name: Name
    settings: list[Setting]


def collect_rows(groups: Sequence[SeedGroup]) -> list[MethodRow]:
    """Return the zero-shot rows, one row per method variant, and the published rows, each in order of appearance."""
    stream_axes = [axis for axis in ("prompts", "seeds") if _varies_within_setting(groups, axis)]
    zero_shot_rows: list[MethodRow] = []
    method_rows = []
    for variant_name, variant_groups in partition_groups(groups, lambda group: group.variant_name).items():
        for row_groups in _split_repeated_settings(variant_groups):
            qualifiers = [_describe_streams(row_groups, axis) for axis in stream_axes]
            row = MethodRow(
                name=join_names([variant_name, *qualifiers]),
                source="method",
                groups={group.setting: group for group in row_groups},
            )
            _add_zero_shot_scores(zero_shot_rows, row, join_names([ZERO_SHOT_NAME, *qualifiers]))
            if not all(map(_repeats_zero_shot, row_groups)):
                method_rows.append(row)
    return [*zero_shot_rows, *method_rows, *_collect_published_rows(groups)]


def list_settings(groups: Iterable[SeedGroup]) -> list[Setting]:
    """Return the distinct settings of `groups`, in order of first appearance."""
    return list(dict.fromkeys(group.setting for group in groups))


def describe_groups(groups: Sequence[SeedGroup], *, shown_axes: Collection[str]) -> str:
    """Describe the streams for a caption: what is averaged, and what all have in common.

    Args:
        groups: The results that the table or figure shows.
        shown_axes: The axes whose values it shows separately.
    """
    settings = list_settings(groups)
    hidden_axes = [axis for axis in SETTING_AXES if axis not in shown_axes]
    # A precision belongs to a backbone, and is not an axis of its own.
    averaged_axes = [axis for axis in hidden_axes if axis != "precision"]
    descriptions = [
        *describe_averaged_values(settings, averaged_axes),
        *describe_shared_values(settings, hidden_axes),
        _describe_streams(groups, "prompts").display,
    ]
    for axis, values in (
        ("views", {group.row.views for group in groups}),
        ("seeds", {len(group.results) for group in groups}),
    ):
        descriptions.append(describe_setting(axis, " or ".join(map(str, sorted(values)))))
    return ", ".join(descriptions)


def build_comparison_table(
    rows: Sequence[MethodRow], columns: Sequence[Column], metrics: Mapping[str, str], *, name: str, title: str
) -> Table:
    """Build a table with one line per row that has any score, and the best score of each column marked.

    Args:
        rows: The output of `collect_rows`.
        columns: The settings that each column averages.
        metrics: The title of each metric in a cell, by column of results.csv.
        name: See `Table.name`.
        title: See `Table.title`.
    """
    cell_columns = [_build_column_cells(rows, column, metrics) for column in columns]
    cells_by_row = zip(rows, zip(*cell_columns, strict=True), strict=True)
    lines = [(row, cells) for row, cells in cells_by_row if any(cell != MISSING_VALUE for cell in cells)]
    shown_rows = [row for row, _ in lines]
    published_rows = [row for row in shown_rows if row.source == "published"]
    published_scores = (get_published_scores(group) for row in published_rows for group in row.groups.values())
    return Table(
        name=name,
        title=title,
        cells=pd.DataFrame(
            [[row.name, *cells] for row, cells in lines], columns=["method", *(column.name for column in columns)]
        ),
        label_column_count=1,
        notes=tuple(dict.fromkeys(note for scores in published_scores if scores for note in scores.notes)),
        metric_names=tuple(metrics.values()) if len(metrics) > 1 else (),
        separator_rows=frozenset([len(shown_rows) - len(published_rows)]),
        has_excluded_rows=not all(row.is_eligible for row in shown_rows),
    )


def _build_column_cells(rows: Sequence[MethodRow], column: Column, metrics: Collection[str]) -> list[Cell]:
    is_eligible = [row.is_eligible for row in rows]
    scores_by_metric = [
        mark_best_scores(
            [row.estimate(metric, column.settings) for row in rows],
            is_eligible,
            lower_is_better=metric in _LOWER_IS_BETTER_METRICS,
        )
        for metric in metrics
    ]
    if len(metrics) == 1:
        return [score or MISSING_VALUE for score in scores_by_metric[0]]
    return [ScoreSet(scores) if any(scores) else MISSING_VALUE for scores in zip(*scores_by_metric, strict=True)]


def _get_stream_value(group: SeedGroup, axis: str) -> str:
    """Return the group's `prompts`, or its `seeds` separated by spaces."""
    if axis == "prompts":
        return group.row.prompts
    return " ".join(map(str, sorted(result.row.seed for result in group.results)))


def _varies_within_setting(groups: Sequence[SeedGroup], axis: str) -> bool:
    return len({(group.setting, _get_stream_value(group, axis)) for group in groups}) > len(list_settings(groups))


def _describe_streams(groups: Sequence[SeedGroup], axis: str) -> Name:
    values = " or ".join(dict.fromkeys(_get_stream_value(group, axis) for group in groups))
    if axis == "prompts":
        return Name(f"{values} prompts", describe_setting(axis, values))
    return Name(f"seeds {values}", f"seeds {values}")


def _split_repeated_settings(groups: list[SeedGroup]) -> list[list[SeedGroup]]:
    """Split a variant's groups by their prompts if it ran on some setting with several, since a cell holds one."""
    if len(list_settings(groups)) == len(groups):
        return [groups]
    return list(partition_groups(groups, lambda group: group.row.prompts).values())


def _add_zero_shot_scores(zero_shot_rows: list[MethodRow], method_row: MethodRow, name: Name) -> None:
    """Add the baseline of `method_row` to the row called `name`, or to a new row if its prompts or weights differ."""
    own_name = join_names([name, Name(f"as for {method_row.name.text}", f"as for {method_row.name.display}")])
    same_name_rows = [row for row in zero_shot_rows if row.name.text.partition(", as for ")[0] == name.text]
    for row in same_name_rows:
        shared_settings = row.groups.keys() & method_row.groups.keys()
        if all(
            row.groups[key].input_fingerprints == method_row.groups[key].input_fingerprints for key in shared_settings
        ):
            row.groups.update(method_row.groups)
            return
    new_name = own_name if same_name_rows else name
    zero_shot_rows.append(MethodRow(name=new_name, source="zero_shot", groups=dict(method_row.groups)))


def _repeats_zero_shot(group: SeedGroup) -> bool:
    """Return whether the group is `method=zero_shot`, with the same scores as its baseline."""
    return group.row.method == ZERO_SHOT_METHOD and all(
        group.estimate(metric) == group.estimate(f"zero_shot_{metric}") for metric in MAIN_METRICS
    )


def _collect_published_rows(groups: Sequence[SeedGroup]) -> list[MethodRow]:
    """Return one row per method of the papers, which all of its variants share."""
    rows: dict[str, MethodRow] = {}
    for group in groups:
        if published_scores := get_published_scores(group):
            label = f"{published_scores.method} (paper)"
            row = rows.setdefault(label, MethodRow(name=Name(label, label), source="published"))
            row.groups[group.setting] = group
    return list(rows.values())
