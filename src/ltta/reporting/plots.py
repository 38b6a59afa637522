"""Plots of methods that ran on the same streams. Each curve is a mean over seeds, in a band of one standard deviation.

In every function, `groups` are those methods, and the one at index `i` has the style `get_series_style(i, ...)`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ltta.experiment.results import CurvePoint, StreamResult
from ltta.reporting.aggregation import SeedGroup
from ltta.reporting.names import METRIC_TITLES
from ltta.reporting.plot_style import (
    ZERO_SHOT_STYLE,
    SeriesStyle,
    create_figure,
    create_panels,
    get_series_style,
    plot_seed_band,
    render_svg,
    use_plot_style,
)

_HISTOGRAM_COLOR = "#e0e0e0"
_CHANGE_POINT_COLOR = "#999999"
_MAX_BINS = 25
_MIN_POINTS_WITHOUT_MARKERS = 3
_PANEL_HEIGHT_INCHES = 1.8
_DIAGNOSTIC_COLUMN_COUNT = 3
_STREAM_AXIS_LABEL = "images processed"
# The values of `StreamResult.curves` that are scores, with or without the prefix "zero_shot_".
_SCORE_KEYS = {
    "images",
    "accuracy",
    "macro_f1",
    "head_accuracy",
    "tail_accuracy",
    "ece",
    "recent_accuracy",
    "auroc",
    "fpr95",
}


def render_stream_plots(groups: Sequence[SeedGroup]) -> str:
    """Return the panels of `draw_stream_figure` as an `<svg>` element for a wide page, without a legend."""
    with use_plot_style():
        figure = _get_shared_figure()
        _remove_plotted_data(figure)
        _plot_stream_panels(figure, groups)
        return render_svg(figure)


def draw_stream_figure(groups: Sequence[SeedGroup]) -> Figure:
    """Draw four panels: per-class accuracy, estimated prior, and cumulative accuracy and macro-F1."""
    figure = create_figure(2 * _PANEL_HEIGHT_INCHES, [ZERO_SHOT_STYLE, *_get_styles(groups)])
    _add_stream_panels(figure)
    _plot_stream_panels(figure, groups)
    return figure


def draw_windowed_figure(groups: Sequence[SeedGroup]) -> Figure | None:
    """Draw the accuracy in a trailing window, with the change points. Return None if no result has windows."""
    series = [(group, style) for group, style in zip(groups, _get_styles(groups), strict=True) if _has_windows(group)]
    if not series:
        return None
    figure = create_figure(_PANEL_HEIGHT_INCHES + 0.3, [ZERO_SHOT_STYLE, *(style for _, style in series)])
    axes = figure.add_subplot()
    results = series[0][0].results
    for change_points in zip(*(result.change_points for result in results), strict=False):
        axes.axvline(fmean(change_points), color=_CHANGE_POINT_COLOR, linestyle=":")
    _plot_mean_curve(axes, [result.windows for result in results], "zero_shot_accuracy", ZERO_SHOT_STYLE)
    for group, style in series:
        _plot_mean_curve(axes, [result.windows for result in group.results], "accuracy", style)
    title = f"Accuracy on the last {results[0].window_size} images"
    axes.set(xlabel=_STREAM_AXIS_LABEL, ylabel="accuracy (%)", title=title)
    return figure


def draw_diagnostics_figure(groups: Sequence[SeedGroup]) -> Figure | None:
    """Draw one panel per value of `Method.diagnostics`, and the prior error. Return None if there are none."""
    points = (point for group in groups for result in group.results for point in result.curves)
    keys = list(
        dict.fromkeys(key for point in points for key in point if key.removeprefix("zero_shot_") not in _SCORE_KEYS)
    )
    if not keys:
        return None
    styles = _get_styles(groups)
    figure = create_figure(0.8 * _PANEL_HEIGHT_INCHES * math.ceil(len(keys) / _DIAGNOSTIC_COLUMN_COUNT), styles)
    for key, axes in zip(keys, create_panels(figure, len(keys), _DIAGNOSTIC_COLUMN_COUNT), strict=True):
        for group, style in zip(groups, styles, strict=True):
            _plot_mean_curve(axes, [result.curves for result in group.results], key, style)
        axes.set(xlabel=_STREAM_AXIS_LABEL, title=key.replace("_", " "))
        axes.locator_params(nbins=4)
    return figure


def _get_styles(groups: Sequence[SeedGroup]) -> list[SeriesStyle]:
    return [get_series_style(index, group.method_label.name.display) for index, group in enumerate(groups)]


def _has_windows(group: SeedGroup) -> bool:
    return all(result.windows for result in group.results)


@cache
def _get_shared_figure() -> Figure:
    """Return the figure that every call draws on. Creating its axes and ticks is a large part of a call's time."""
    figure = Figure(figsize=(10, 5))
    figure.subplots_adjust(left=0.06, bottom=0.08, right=0.99, top=0.95, wspace=0.26, hspace=0.42)
    _add_stream_panels(figure)
    return figure


def _add_stream_panels(figure: Figure) -> None:
    count_axes = figure.subplots(2, 2)[0, 0].twinx()
    count_axes.spines["right"].set_visible(True)


def _remove_plotted_data(figure: Figure) -> None:
    for axes in figure.axes:
        for artist in [*axes.lines, *axes.patches, *axes.collections]:
            artist.remove()
        axes.relim()


def _plot_stream_panels(figure: Figure, groups: Sequence[SeedGroup]) -> None:
    class_axes, prior_axes, accuracy_axes, macro_f1_axes, count_axes = figure.axes
    _plot_per_class_accuracy(class_axes, count_axes, groups)
    _plot_estimated_prior(prior_axes, groups)
    _plot_cumulative_metric(accuracy_axes, groups, "accuracy")
    _plot_cumulative_metric(macro_f1_axes, groups, "macro_f1")


def _plot_per_class_accuracy(axes: Axes, count_axes: Axes, groups: Sequence[SeedGroup]) -> None:
    class_counts = _sort_by_class_rank(groups[0].results, "class_counts").mean(axis=0)
    num_classes = len(class_counts)
    # Adjacent ranks are binned, because the accuracy on a class with few images is mostly noise.
    bins = np.array_split(np.arange(num_classes), min(num_classes, _MAX_BINS))
    bin_centers = [class_indices.mean() + 1 for class_indices in bins]

    _plot_rank_histogram(count_axes, class_counts)
    count_axes.set_ylabel("images per class (gray)")

    zero_shot_accuracies = _compute_binned_accuracy(groups[0], "zero_shot_correct_counts", bins)
    plot_seed_band(axes, bin_centers, zero_shot_accuracies, replace(ZERO_SHOT_STYLE, marker="."))
    for group, style in zip(groups, _get_styles(groups), strict=True):
        accuracies = _compute_binned_accuracy(group, "correct_counts", bins)
        plot_seed_band(axes, bin_centers, accuracies, replace(style, marker="."))

    # The curves are drawn above the histogram, on a transparent background.
    axes.set(
        zorder=1, facecolor="none", ylim=(-2, 102), ylabel="accuracy (%)", title="Per-class accuracy, head to tail"
    )
    is_binned = len(bins) < num_classes
    _format_rank_axis(axes, num_classes, label="class rank (binned)" if is_binned else "class rank")


def _plot_estimated_prior(axes: Axes, groups: Sequence[SeedGroup]) -> None:
    class_counts = _sort_by_class_rank(groups[0].results, "class_counts").mean(axis=0)
    num_classes = len(class_counts)
    _plot_rank_histogram(axes, 100 * class_counts / class_counts.sum())

    ranks = np.arange(num_classes) + 1
    for group, style in zip(groups, _get_styles(groups), strict=True):
        percentages = 100 * _sort_by_class_rank(group.results, "estimated_frequencies").mean(axis=0)
        axes.plot(ranks, percentages, ".", color=style.color, markersize=_get_marker_size(num_classes))
    axes.set(ylabel="class frequency (%)", title="Estimated (dots) and true (gray) prior")
    _format_rank_axis(axes, num_classes, label="class rank")


def _plot_cumulative_metric(axes: Axes, groups: Sequence[SeedGroup], metric: str) -> None:
    # Methods with large batches are measured less often, so the baseline comes from the group with the most points.
    densest_group = max(groups, key=lambda group: len(group.results[0].curves))
    _plot_mean_curve(axes, [result.curves for result in densest_group.results], f"zero_shot_{metric}", ZERO_SHOT_STYLE)
    for group, style in zip(groups, _get_styles(groups), strict=True):
        _plot_mean_curve(axes, [result.curves for result in group.results], metric, style)
    metric_title = METRIC_TITLES[metric]
    axes.set(xlabel=_STREAM_AXIS_LABEL, ylabel=f"{metric_title} (%)", title=f"Cumulative {metric_title}")
    axes.locator_params(nbins=5)


def _plot_mean_curve(axes: Axes, curves: Sequence[Sequence[CurvePoint]], key: str, style: SeriesStyle) -> None:
    """Plot `key` of one curve per seed, interpolated at the positions of the seed with the most points that have it."""
    defined_curves = [points for curve in curves if (points := [point for point in curve if key in point])]
    if not defined_curves:
        return
    positions = [point["images"] for point in max(defined_curves, key=len)]
    values_by_seed = [
        np.interp(positions, [point["images"] for point in curve], [point[key] for point in curve])
        for curve in defined_curves
    ]
    marker = "o" if len(positions) < _MIN_POINTS_WITHOUT_MARKERS else ""
    plot_seed_band(axes, positions, values_by_seed, replace(style, marker=marker))


def _plot_rank_histogram(axes: Axes, heights: np.ndarray) -> None:
    edges = np.arange(len(heights) + 1) + 0.5
    axes.stairs(heights, edges, fill=True, color=_HISTOGRAM_COLOR)


def _format_rank_axis(axes: Axes, num_classes: int, *, label: str) -> None:
    axes.set(xlim=(0.5, num_classes + 0.5), xlabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _get_marker_size(num_classes: int) -> int:
    if num_classes < 30:
        return 7
    if num_classes < 300:
        return 3
    return 2


def _sort_by_class_rank(results: Sequence[StreamResult], field_name: str) -> np.ndarray:
    """Sort a per-class field of each result by descending class size, shape (num_seeds, num_classes)."""
    sorted_values = []
    for result in results:
        class_order = np.argsort(-np.array(result.class_counts), kind="stable")
        sorted_values.append(np.array(getattr(result, field_name))[class_order])
    return np.array(sorted_values)


def _compute_binned_accuracy(group: SeedGroup, correct_field_name: str, bins: Sequence[np.ndarray]) -> np.ndarray:
    """Return the accuracy in percent on each bin of class ranks, shape (num_seeds, len(bins)); NaN without images."""
    bin_starts = [class_indices[0] for class_indices in bins]
    image_counts = np.add.reduceat(_sort_by_class_rank(group.results, "class_counts"), bin_starts, axis=1)
    correct_counts = np.add.reduceat(_sort_by_class_rank(group.results, correct_field_name), bin_starts, axis=1)
    return 100 * correct_counts / np.where(image_counts > 0, image_counts, np.nan)
