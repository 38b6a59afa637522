"""The tables with methods as rows and the values of one setting as columns, such as backbones or imbalance ratios."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

lazy import pandas as pd

from ltta.reporting.aggregation import SeedGroup, partition_groups
from ltta.reporting.cells import MISSING_VALUE, Name
from ltta.reporting.comparison import (
    MAIN_METRICS,
    Column,
    MethodRow,
    build_comparison_table,
    collect_rows,
    describe_groups,
    list_settings,
)
from ltta.reporting.formats import Table
from ltta.reporting.names import get_axis_title, get_value_name, join_names
from ltta.reporting.setting import STREAM_AXES, list_values

_COMPARED_AXES = tuple(axis for axis in STREAM_AXES if axis not in ("precision", "split", "max_images"))
_NUMERIC_AXES = ("imbalance", "shots")


@dataclass(frozen=True, kw_only=True)
class AxisComparison:
    """The scores of each method as a function of one setting, averaged over the other settings.

    Attributes:
        axis: The setting.
        rows: The methods.
        columns: One per value of `axis`. All average over the same combinations of the other settings.
        description: The streams, for a caption.
    """

    axis: str
    rows: list[MethodRow]
    columns: list[Column]
    description: str


def compare_along_axis(groups: Sequence[SeedGroup], axis: str) -> AxisComparison | None:
    """Return the comparison, or None unless some combination of the other settings has several and all values."""
    values = list_values(list_settings(groups), axis)
    if len(values) < 2:
        return None
    # `precision=auto` selects a precision per backbone.
    shown_axes = [axis, "precision"] if axis == "backbone" else [axis]
    partitions = partition_groups(groups, lambda group: group.setting.without(*shown_axes))
    complete_keys = {
        key for key, part in partitions.items() if len(list_values(list_settings(part), axis)) == len(values)
    }
    compared_groups = [group for group in groups if group.setting.without(*shown_axes) in complete_keys]
    if not compared_groups:
        return None

    has_several_precisions = len(list_values(list_settings(compared_groups), "precision")) > 1
    if not has_several_precisions:
        shown_axes = [axis]
    groups_by_column = partition_groups(compared_groups, lambda group: _get_column_name(group, shown_axes))
    columns = [Column(name, list_settings(column_groups)) for name, column_groups in groups_by_column.items()]
    if len({len(column.settings) for column in columns}) > 1:
        return None
    if axis in _NUMERIC_AXES:
        columns.sort(key=lambda column: float(column.name.text))
    return AxisComparison(
        axis=axis,
        rows=collect_rows(compared_groups),
        columns=columns,
        description=describe_groups(compared_groups, shown_axes=shown_axes),
    )


def compare_shots(groups: Sequence[SeedGroup]) -> dict[Name, AxisComparison]:
    """Return the few-shot results as a function of the number of shots, for each dataset that has several."""
    few_shot_groups = [group for group in groups if not group.setting.has_default("shots")]
    groups_by_dataset = partition_groups(few_shot_groups, lambda group: group.setting["dataset"])
    return {
        get_value_name("dataset", dataset): comparison
        for dataset, dataset_groups in groups_by_dataset.items()
        if (comparison := compare_along_axis(dataset_groups, "shots"))
    }


def build_axis_tables(groups: Sequence[SeedGroup]) -> list[Table]:
    """Build the table `by_AXIS` for each stream setting that has several values."""
    return [
        build_comparison_table(
            comparison.rows,
            comparison.columns,
            MAIN_METRICS,
            name=f"by_{axis}",
            title=f"Accuracy and macro-F1 (%) by {get_axis_title(axis)}: {comparison.description}",
        )
        for axis in _COMPARED_AXES
        if (comparison := compare_along_axis(groups, axis))
    ]


def build_few_shot_table(groups: Sequence[SeedGroup]) -> Table | None:
    """Build the table of accuracy by number of shots, with one block per dataset, like the GLA paper's Table 10."""
    comparisons = compare_shots(groups)
    if not comparisons:
        return None
    dataset_names = {name.text for name in comparisons}
    shown_groups = [
        group
        for group in groups
        if group.setting["dataset"] in dataset_names and not group.setting.has_default("shots")
    ]
    title = (
        f"Accuracy (%) by training images per class: {describe_groups(shown_groups, shown_axes=['dataset', 'shots'])}"
    )
    blocks = {
        dataset: build_comparison_table(
            comparison.rows, comparison.columns, {"accuracy": "Acc."}, name="by_shots", title=title
        )
        for dataset, comparison in comparisons.items()
    }
    cells = pd.concat([block.cells for block in blocks.values()], ignore_index=True)
    cells["dataset"] = pd.Series([dataset for dataset, block in blocks.items() for _ in range(len(block.cells))])
    shot_columns = sorted((title for title in cells if isinstance(title, Name)), key=lambda name: int(name.text))
    return Table(
        name="by_shots",
        title=title,
        cells=cells[["dataset", "method", *shot_columns]].fillna(MISSING_VALUE),
        label_column_count=2,
        notes=tuple(dict.fromkeys(note for block in blocks.values() for note in block.notes)),
        separator_rows=frozenset(accumulate(len(block.cells) for block in blocks.values())),
        has_excluded_rows=any(block.has_excluded_rows for block in blocks.values()),
    )


def _get_column_name(group: SeedGroup, axes: Sequence[str]) -> Name:
    return join_names(get_value_name(axis, group.setting[axis]) for axis in axes)
