"""The tables that have one row per seed group: scores, gains, accuracy by shot group, cost and efficiency."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

lazy import pandas as pd

from ltta.experiment.results import GlaResultRow
from ltta.reporting.aggregation import SeedGroup
from ltta.reporting.baseline import ZERO_SHOT_BASELINE, Baseline
from ltta.reporting.cells import MISSING_VALUE, Cell, Name, Score, format_gain, mark_best_scores
from ltta.reporting.comparison import MAIN_METRICS
from ltta.reporting.estimates import Estimate
from ltta.reporting.formats import Table
from ltta.reporting.names import METRIC_TITLES, describe_setting, get_axis_title, get_value_name
from ltta.reporting.published_results import get_published_scores
from ltta.reporting.setting import STREAM_AXES, Setting, is_default_value

type _Columns = dict[str | Name, Sequence[Cell]]

_BELOW_ZERO_SHOT_MARKER = "!"
_MIN_VISIBLE_LOSS = 0.005  # smaller losses round to 0.00

_MEAN_STD_NOTE = (
    "Values are percentages: mean ± standard deviation over seeds. "
    "The zero-shot baseline uses the same prompts and streams."
)
_BELOW_ZERO_SHOT_NOTE = f"{_BELOW_ZERO_SHOT_MARKER} marks an accuracy or macro-F1 below zero-shot."
_GAINS_NOTE = (
    "Brackets give the paired 95% confidence interval over seeds. Head classes are the 20% with the most images."
)
_BASELINE_NOTE = "A gain covers the seeds that both methods ran on."
_SHOTS_NOTE = "Many-shot classes have more than 100 training images, and few-shot classes have fewer than 20."
_COST_NOTE = (
    "Values are means per stream. Encoding time covers only images that were not cached. "
    "Method memory is what the method itself holds; process memory includes the encoders and the libraries. "
    "Calibration error is the expected calibration error (ECE) with 15 bins."
)
_EFFICIENCY_NOTE = (
    "Time and memory are means per stream, and cover the method alone: they exclude encoding the images, which "
    "the cache shares between methods and which grows with the number of views. Process memory includes the encoders."
)


def build_scores_table(groups: Sequence[SeedGroup]) -> Table:
    """Build the table of accuracy and macro-F1, beside zero-shot's and, where they exist, the paper's."""
    accuracies, zero_shot_accuracies = _compare_with_baseline(groups, "accuracy", ZERO_SHOT_BASELINE)
    f1_scores, zero_shot_f1_scores = _compare_with_baseline(groups, "macro_f1", ZERO_SHOT_BASELINE)
    gains = [_format_mean_gains(group) for group in groups]
    columns: _Columns = {
        "accuracy": accuracies,
        "macro-F1": f1_scores,
        "zero-shot acc.": zero_shot_accuracies,
        "zero-shot F1": zero_shot_f1_scores,
        "gain": gains,
    }
    notes = [_MEAN_STD_NOTE]
    if any(gain.startswith(_BELOW_ZERO_SHOT_MARKER) for gain in gains):
        notes.append(_BELOW_ZERO_SHOT_NOTE)

    published_scores = [get_published_scores(group) for group in groups]
    if any(published_scores):
        columns["paper"] = [
            " / ".join(str(Score(estimate)) for estimate in scores.estimates.values()) if scores else MISSING_VALUE
            for scores in published_scores
        ]
        notes += dict.fromkeys(note for scores in published_scores if scores for note in scores.notes)
    return _build_group_table(groups, columns, name="scores", heading="Scores", notes=notes)


def build_gains_table(groups: Sequence[SeedGroup], baseline: Baseline = ZERO_SHOT_BASELINE) -> Table:
    """Build the table of gains over `baseline`, with confidence intervals, and of head and tail accuracy."""
    columns: _Columns = {
        f"{title} gain": [
            format_gain(None if baseline.contains(group) else baseline.estimate_gain(group, metric)) for group in groups
        ]
        for metric, title in METRIC_TITLES.items()
    }
    for subset in ("head", "tail"):
        baseline_title = Name(f"{baseline.name.text} {subset}", f"{baseline.name.display} {subset}")
        columns[f"{subset} accuracy"], columns[baseline_title] = _compare_with_baseline(
            groups, f"{subset}_accuracy", baseline
        )
    heading = f"Gain over {baseline.title}, and head and tail accuracy"
    notes = [_GAINS_NOTE] if baseline is ZERO_SHOT_BASELINE else [_GAINS_NOTE, _BASELINE_NOTE]
    return _build_group_table(groups, columns, name="gains", heading=heading, notes=notes)


def build_shots_table(groups: Sequence[SeedGroup]) -> Table | None:
    """Build the table of many-, medium- and few-shot accuracy, or return None if there are no GLA results."""
    gla_groups = [group for group in groups if isinstance(group.row, GlaResultRow)]
    if not gla_groups:
        return None
    metrics = {"all": "accuracy"} | {f"{size}-shot": f"{size}_shot_accuracy" for size in ("many", "medium", "few")}
    columns: _Columns = {title: _compare_methods(gla_groups, metric) for title, metric in metrics.items()}
    heading = "Accuracy (%) by number of training images"
    return _build_group_table(gla_groups, columns, name="shots", heading=heading, notes=[_SHOTS_NOTE])


def build_cost_table(groups: Sequence[SeedGroup]) -> Table:
    """Build the table of calibration error, time and memory. Training time is shown if there are GLA results."""

    def format_means(column: str, format_spec: str) -> list[str]:
        return [_format_mean(group.estimate(column), format_spec) for group in groups]

    columns: _Columns = {
        "calibration error": format_means("ece", ".2f"),
        "zero-shot calibration error": format_means("zero_shot_ece", ".2f"),
        "images": format_means("images", ",.0f"),
        "seconds": format_means("seconds", ",.1f"),
        "of which encoding": format_means("encoding_seconds", ",.1f"),
        "training seconds": format_means("training_seconds", ",.1f"),
        "method MB": format_means("method_memory_mb", ",.2f"),
        "process GB": format_means("peak_memory_gb", ".2f"),
    }
    if set(columns["training seconds"]) == {MISSING_VALUE}:
        del columns["training seconds"]
    return _build_group_table(groups, columns, name="cost", heading="Calibration and cost", notes=[_COST_NOTE])


def build_efficiency_table(groups: Sequence[SeedGroup]) -> Table:
    """Build the table of scores beside adaptation time and memory, like the L-TTA paper's Table 5."""
    seconds = [fmean(result.row.seconds - result.row.encoding_seconds for result in group.results) for group in groups]
    image_counts = [fmean(result.row.images for result in group.results) for group in groups]
    columns: _Columns = {
        "accuracy": _compare_methods(groups, "accuracy"),
        "macro-F1": _compare_methods(groups, "macro_f1"),
        "time (s)": [f"{duration:,.1f}" for duration in seconds],
        "per image (ms)": [f"{1000 * total / count:,.2f}" for total, count in zip(seconds, image_counts, strict=True)],
        "method (MB)": [_format_mean(group.estimate("method_memory_mb"), ",.2f") for group in groups],
        "process (GB)": [_format_mean(group.estimate("peak_memory_gb"), ".2f") for group in groups],
    }
    heading = "Scores (%), time and memory"
    return _build_group_table(groups, columns, name="efficiency", heading=heading, notes=[_EFFICIENCY_NOTE])


def _build_group_table(
    groups: Sequence[SeedGroup], columns: _Columns, *, name: str, heading: str, notes: Sequence[str]
) -> Table:
    """Prepend each group's labels to `columns`. Settings that vary become columns, and shared ones go in the title."""
    labels: _Columns = {"dataset": [get_value_name("dataset", group.setting["dataset"]) for group in groups]}
    shared_settings = []
    for axis in (*STREAM_AXES, "prompts", "views"):
        values = [group.setting[axis] if axis in STREAM_AXES else str(getattr(group.row, axis)) for group in groups]
        if len(set(values)) > 1:
            labels[Name(axis, get_axis_title(axis).capitalize())] = [get_value_name(axis, value) for value in values]
        elif not is_default_value(axis, values[0]):
            shared_settings.append(describe_setting(axis, values[0]))
    labels["method"] = [group.method_label.name for group in groups]

    seed_counts = [str(len(group.results)) for group in groups]
    if len(set(seed_counts)) > 1:
        columns = {"seeds": seed_counts, **columns}
    else:
        shared_settings.append(describe_setting("seeds", seed_counts[0]))

    settings = [group.setting for group in groups]
    boundaries = [index for index, (previous, current) in enumerate(pairwise(settings), start=1) if previous != current]
    return Table(
        name=name,
        title=f"{heading}: {', '.join(shared_settings)}",
        cells=pd.DataFrame(labels | columns),
        label_column_count=len(labels),
        notes=tuple(notes),
        separator_rows=frozenset(boundaries if len(set(settings)) < len(settings) else ()),
        has_excluded_rows=not all(group.is_eligible for group in groups),
    )


def _compare_methods(groups: Sequence[SeedGroup], metric: str) -> list[Cell]:
    """Return each group's `metric`, with the best of each setting marked."""
    estimates = [group.estimate(metric) for group in groups]
    return _mark_best_per_setting(groups, estimates, [group.is_eligible for group in groups])


def _compare_with_baseline(
    groups: Sequence[SeedGroup], metric: str, baseline: Baseline
) -> tuple[list[Cell], list[Cell]]:
    """Return each group's `metric` and its baseline's. The best of each setting is marked, and may be zero-shot's."""
    estimates = [group.estimate(metric) for group in groups] + [baseline.estimate(group, metric) for group in groups]
    is_eligible = [group.is_eligible for group in groups] + [baseline is ZERO_SHOT_BASELINE] * len(groups)
    cells = _mark_best_per_setting([*groups, *groups], estimates, is_eligible)
    return cells[: len(groups)], cells[len(groups) :]


def _mark_best_per_setting(
    groups: Sequence[SeedGroup], estimates: Sequence[Estimate | None], is_eligible: Sequence[bool]
) -> list[Cell]:
    indices_by_setting: dict[Setting, list[int]] = {}
    for index, group in enumerate(groups):
        indices_by_setting.setdefault(group.setting, []).append(index)
    cells: list[Cell] = [MISSING_VALUE] * len(groups)
    for indices in indices_by_setting.values():
        scores = mark_best_scores([estimates[index] for index in indices], [is_eligible[index] for index in indices])
        for index, score in zip(indices, scores, strict=True):
            cells[index] = score or MISSING_VALUE
    return cells


def _format_mean_gains(group: SeedGroup) -> str:
    gains = [gain.mean for metric in MAIN_METRICS if (gain := ZERO_SHOT_BASELINE.estimate_gain(group, metric))]
    text = " / ".join(f"{gain:+.2f}" for gain in gains)
    return f"{_BELOW_ZERO_SHOT_MARKER} {text}" if min(gains) <= -_MIN_VISIBLE_LOSS else text


def _format_mean(estimate: Estimate | None, format_spec: str) -> str:
    return MISSING_VALUE if estimate is None else format(estimate.mean, format_spec)
