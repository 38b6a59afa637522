"""The tables with methods as rows and datasets as columns, followed by the means over datasets."""

from collections.abc import Mapping, Sequence

lazy import pandas as pd

from ltta.reporting.aggregation import SeedGroup, partition_groups
from ltta.reporting.cells import Name, Score, ScoreSet
from ltta.reporting.comparison import (
    MAIN_METRICS,
    Column,
    build_comparison_table,
    collect_rows,
    describe_groups,
    list_settings,
)
from ltta.reporting.estimates import average_estimates
from ltta.reporting.formats import Table
from ltta.reporting.names import get_value_name
from ltta.reporting.published_results import BENCHMARKS
from ltta.reporting.setting import STREAM_AXES, list_values

_MAIN_HEADING = "Accuracy and macro-F1 (%)"
_HEAD_TAIL_HEADING = "Accuracy (%) on the head classes, the 20% with the most images, and on the tail classes"
_HEAD_TAIL_METRICS = {"head_accuracy": "Head", "tail_accuracy": "Tail"}
_UNKNOWN_HEADING = (
    "Detection of images of no listed class, as AUROC (%, higher is better) and FPR95 (%, lower is better)"
)
_UNKNOWN_METRICS = {"auroc": "AUROC", "fpr95": "FPR95"}
# The papers average over long-tailed or corrupted streams only, so these values of the axes are left out.
_UNAVERAGED_VALUES = {"imbalance": "1", "corruption": "none"}


def build_benchmark_tables(groups: Sequence[SeedGroup]) -> list[Table]:
    """Build a table of accuracy and macro-F1 for each combination of the settings other than the dataset."""
    return _build_tables_by_setting(groups, MAIN_METRICS, name="benchmark", heading=_MAIN_HEADING)


def build_head_tail_tables(groups: Sequence[SeedGroup]) -> list[Table]:
    """Build the same tables as `build_benchmark_tables`, of head and tail accuracy."""
    return _build_tables_by_setting(groups, _HEAD_TAIL_METRICS, name="head_tail", heading=_HEAD_TAIL_HEADING)


def build_unknown_tables(groups: Sequence[SeedGroup]) -> list[Table]:
    """Build tables of AUROC and FPR95, for the streams with images of no listed class."""
    scored_groups = [group for group in groups if group.estimate("auroc")]
    return _build_tables_by_setting(scored_groups, _UNKNOWN_METRICS, name="unknown", heading=_UNKNOWN_HEADING)


def build_mean_over_axis_tables(groups: Sequence[SeedGroup]) -> list[Table]:
    """Build the tables that average over imbalance ratios or corruptions, like the L-TTA paper's Tables 2 and 4."""
    return [table for axis in _UNAVERAGED_VALUES for table in _build_mean_tables(groups, axis)]


def build_means_table(groups: Sequence[SeedGroup]) -> Table | None:
    """Build the table of each method's mean over datasets, or return None if no method ran on several datasets."""
    records = []
    partitions = partition_groups(groups, lambda group: (group.setting.without("dataset"), group.label))
    for method_groups in partitions.values():
        # A dataset that occurs twice, with different prompts, would make the mean ambiguous.
        if len(list_settings(method_groups)) < len(method_groups):
            continue
        for column in _select_mean_columns(method_groups):
            averaged_groups = [group for group in method_groups if group.setting in column.settings]
            record = {axis: method_groups[0].setting[axis] for axis in STREAM_AXES}
            record |= {"over": column.name.text, "method": method_groups[0].label}
            record["accuracy / macro-F1"] = _format_mean_scores(averaged_groups, prefix="")
            record["zero-shot"] = _format_mean_scores(averaged_groups, prefix="zero_shot_")
            records.append(record)
    if not records:
        return None

    means = pd.DataFrame(records)
    axes = ["imbalance", *(axis for axis in STREAM_AXES if axis != "imbalance")]
    label_columns = ["over", *(axis for axis in axes if means[axis].nunique() > 1), "method"]
    return Table(
        name="means",
        title="Means over datasets",
        cells=means[[*label_columns, "accuracy / macro-F1", "zero-shot"]],
        label_column_count=len(label_columns),
    )


def _build_mean_tables(groups: Sequence[SeedGroup], axis: str) -> list[Table]:
    """Build a table of means over `axis` for each combination of the other settings that has several values of it."""
    included_groups = [group for group in groups if group.setting[axis] != _UNAVERAGED_VALUES[axis]]
    tables: list[Table] = []
    for partition in partition_groups(included_groups, lambda group: group.setting.without("dataset", axis)).values():
        table_groups = _select_complete_datasets(partition, axis)
        if len(list_values(list_settings(table_groups), axis)) > 1:
            name = f"mean_over_{axis}_{len(tables) + 1}" if tables else f"mean_over_{axis}"
            tables.append(_build_dataset_table(table_groups, MAIN_METRICS, name=name, heading=_MAIN_HEADING))
    return tables


def _format_mean_scores(groups: Sequence[SeedGroup], *, prefix: str) -> str:
    means = [average_estimates([group.estimate(prefix + metric) for group in groups]) for metric in MAIN_METRICS]
    return str(ScoreSet(tuple(Score(mean) if mean else None for mean in means)))


def _select_complete_datasets(groups: Sequence[SeedGroup], axis: str) -> list[SeedGroup]:
    """Keep the datasets that have every value of `axis`, so that each column averages what the caption says."""
    value_count = len(list_values(list_settings(groups), axis))
    groups_by_dataset = partition_groups(groups, lambda group: group.setting["dataset"])
    return [group for group in groups if len(list_settings(groups_by_dataset[group.setting["dataset"]])) == value_count]


def _build_tables_by_setting(
    groups: Sequence[SeedGroup], metrics: Mapping[str, str], *, name: str, heading: str
) -> list[Table]:
    partitions = partition_groups(groups, lambda group: group.setting.without("dataset"))
    return [
        _build_dataset_table(table_groups, metrics, name=f"{name}_{number}", heading=heading)
        for number, table_groups in enumerate(partitions.values(), start=1)
    ]


def _build_dataset_table(groups: Sequence[SeedGroup], metrics: Mapping[str, str], *, name: str, heading: str) -> Table:
    groups_by_dataset = partition_groups(groups, lambda group: group.setting["dataset"])
    columns = [
        Column(get_value_name("dataset", dataset), list_settings(dataset_groups))
        for dataset, dataset_groups in groups_by_dataset.items()
    ]
    title = f"{heading}: {describe_groups(groups, shown_axes=['dataset'])}"
    columns += _select_mean_columns(groups)
    return build_comparison_table(collect_rows(groups), columns, metrics, name=name, title=title)


def _select_mean_columns(groups: Sequence[SeedGroup]) -> list[Column]:
    """Choose the means over datasets.

    A mean is named after a benchmark only if all of the benchmark's datasets are present. If no benchmark is complete,
    the mean is over all datasets.
    """
    columns = []
    for benchmark, required_names in BENCHMARKS.items():
        members = [group for group in groups if group.results[0].benchmark_dataset in required_names]
        if {group.results[0].benchmark_dataset for group in members} == required_names:
            columns.append(Column(Name(f"{benchmark} mean", f"{benchmark} mean"), list_settings(members)))
    settings = list_settings(groups)
    dataset_count = len(list_values(settings, "dataset"))
    if not columns and dataset_count > 1:
        return [Column(Name(f"mean of {dataset_count} datasets", f"Mean of {dataset_count}"), settings)]
    return columns
