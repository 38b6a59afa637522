"""Plots that compare methods across settings: the ranking, and the scores by imbalance ratio or number of shots."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from ltta.reporting.aggregation import SeedGroup
from ltta.reporting.axis_tables import AxisComparison, compare_along_axis, compare_shots
from ltta.reporting.cells import Name
from ltta.reporting.comparison import MethodRow
from ltta.reporting.names import METRIC_TITLES
from ltta.reporting.plot_style import (
    ZERO_SHOT_COLOR,
    ZERO_SHOT_STYLE,
    NamedFigure,
    SeriesStyle,
    create_figure,
    create_panels,
    get_series_style,
    plot_band,
)
from ltta.reporting.ranking import Ranking

_PANEL_HEIGHT_INCHES = 1.9
_SHOTS_COLUMN_COUNT = 3
_RANKING_LINE_INCHES = 0.2
_RANKING_AXIS_INCHES = 0.7
_RANKING_LABEL_CHARACTERS = 40
_RANKING_METRIC_OFFSETS = (-0.15, 0.15)


def draw_ranking_figure(ranking: Ranking) -> NamedFigure | None:
    """Draw each method's gains with their 95% intervals, from best to worst. Return None if no method has any."""
    methods = [method for method in ranking.methods if method.gains]
    if not methods:
        return None
    labels = [textwrap.fill(method.name.display, _RANKING_LABEL_CHARACTERS) for method in methods]
    line_count = len(labels) * max(label.count("\n") + 1 for label in labels)
    styles = [
        replace(get_series_style(index, title, has_markers=True), line_style="")
        for index, title in enumerate(METRIC_TITLES.values())
    ]
    figure = create_figure(_RANKING_AXIS_INCHES + _RANKING_LINE_INCHES * line_count, styles)
    axes = figure.add_subplot()
    axes.axvline(0, **ZERO_SHOT_STYLE.to_line_properties(), linewidth=0.8)
    for metric, style, offset in zip(METRIC_TITLES, styles, _RANKING_METRIC_OFFSETS, strict=True):
        gains = [method.gains[metric] for method in methods]
        half_widths = [gain.interval[1] - gain.mean if gain.interval else np.nan for gain in gains]
        means = [gain.mean for gain in gains]
        axes.errorbar(means, np.arange(len(methods)) + offset, xerr=half_widths, **style.to_line_properties())
    axes.set_yticks(range(len(methods)), labels)
    axes.set(ylim=(len(methods) - 0.5, -0.5), xlabel=f"gain over {ranking.baseline.title} (points)")
    axes.grid(axis="x", alpha=0.3)
    return NamedFigure(name="ranking", caption=f"Gains with 95% intervals: {ranking.description}", figure=figure)


def draw_imbalance_figure(groups: Sequence[SeedGroup]) -> NamedFigure | None:
    """Draw accuracy and macro-F1 against the imbalance ratio. Return None unless there are several ratios."""
    comparison = compare_along_axis(groups, "imbalance")
    styles = _assign_styles([comparison] if comparison else [])
    if comparison is None or not styles:
        return None
    figure = create_figure(_PANEL_HEIGHT_INCHES, list(styles.values()))
    panels = create_panels(figure, len(METRIC_TITLES), len(METRIC_TITLES))
    for metric, axes in zip(METRIC_TITLES, panels, strict=True):
        _plot_comparison(axes, comparison, metric, styles)
        axes.set_xlabel("imbalance ratio")
    caption = f"Scores by imbalance ratio: {comparison.description}"
    return NamedFigure(name="by_imbalance", caption=caption, figure=figure)


def draw_shots_figure(groups: Sequence[SeedGroup]) -> NamedFigure | None:
    """Draw accuracy against the number of shots, with one panel per dataset. Return None without several numbers."""
    comparisons = compare_shots(groups)
    styles = _assign_styles(comparisons.values())
    if not styles:
        return None
    row_count = math.ceil(len(comparisons) / _SHOTS_COLUMN_COUNT)
    figure = create_figure(_PANEL_HEIGHT_INCHES * row_count, list(styles.values()))
    panels = create_panels(figure, len(comparisons), _SHOTS_COLUMN_COUNT)
    for (dataset, comparison), axes in zip(comparisons.items(), panels, strict=True):
        _plot_comparison(axes, comparison, "accuracy", styles)
        axes.set(xlabel="shots", title=dataset.display)
    return NamedFigure(name="by_shots", caption="Accuracy by training images per class", figure=figure)


def _assign_styles(comparisons: Iterable[AxisComparison]) -> dict[Name, SeriesStyle]:
    """Return a style for each measured row that has a point to plot. Published scores appear only in tables."""
    rows: dict[Name, MethodRow] = {
        row.name: row
        for comparison in comparisons
        for row in comparison.rows
        if row.source != "published" and any(row.estimate("accuracy", column.settings) for column in comparison.columns)
    }
    styles = {}
    for source in ("zero_shot", "method"):
        for index, name in enumerate(name for name, row in rows.items() if row.source == source):
            style = get_series_style(index, name.display, has_markers=True)
            if source == "zero_shot":
                style = replace(style, color=ZERO_SHOT_COLOR, line_style=ZERO_SHOT_STYLE.line_style)
            styles[name] = style
    return styles


def _plot_comparison(axes: Axes, comparison: AxisComparison, metric: str, styles: Mapping[Name, SeriesStyle]) -> None:
    """Plot `metric` against the comparison's numeric axis, on a logarithmic scale."""
    x = [float(column.name.text) for column in comparison.columns]
    for row in comparison.rows:
        if row.name not in styles:
            continue
        estimates = [row.estimate(metric, column.settings) for column in comparison.columns]
        means = [estimate.mean if estimate else np.nan for estimate in estimates]
        stds = [np.nan if estimate is None or estimate.std is None else estimate.std for estimate in estimates]
        plot_band(axes, x, means, stds, styles[row.name])
    axes.set(xscale="log", ylabel=f"{METRIC_TITLES[metric]} (%)")
    axes.set_xticks(x, [column.name.display for column in comparison.columns])
    axes.minorticks_off()
