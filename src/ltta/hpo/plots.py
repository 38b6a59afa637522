"""The sensitivity plot of a sweep: the scores as a function of each swept parameter."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes
lazy import pandas as pd

from ltta.experiment.results import compute_mean_metrics
from ltta.experiment.stored_results import load_stored_results
from ltta.hpo.directories import get_trial_directory
from ltta.hpo.spec import Parameter, SweepConfig
from ltta.hpo.trials import Trial
from ltta.reporting.names import METRIC_TITLES
from ltta.reporting.plot_style import (
    ZERO_SHOT_STYLE,
    SeriesStyle,
    create_figure,
    get_series_style,
    plot_band,
    save_figure,
    use_plot_style,
)

_TITLE_HEIGHT_INCHES = 0.25
_TITLE_WIDTH_CHARACTERS = 95
_ROW_HEIGHT_INCHES = 1.7
_SINGLE_SERIES_LABEL = "trials"


def plot_sensitivity(sweep: SweepConfig, trials: Sequence[Trial], selection_split_description: str, path: Path) -> None:
    """Write a PNG and a PDF with one row of panels per swept parameter and one column per metric.

    The metrics are accuracy, macro-F1 and the sweep's own. A grid's bands span one standard deviation over seeds.

    A grid over two parameters has a single row, with one series per value of the second parameter.

    Args:
        sweep: The sweep file.
        trials: The successful trials that are in the search space.
        selection_split_description: The data that the trials ran on, for the title.
        path: The PNG file, in the sweep's directory. The PDF has the same stem.
    """
    row_keys, series_key = _choose_layout(sweep)
    metrics = list(dict.fromkeys([*METRIC_TITLES, sweep.metric.name]))
    is_grid = sweep.method == "grid"
    points = pd.DataFrame([trial.scores for trial in trials])
    points["series"] = [
        f"{series_key}={trial.parameters[series_key]}" if series_key else _SINGLE_SERIES_LABEL for trial in trials
    ]
    stds = pd.DataFrame([_compute_seed_stds(trial, path.parent, metrics) if is_grid else {} for trial in trials])
    points = points.join(stds.reindex(columns=metrics).add_suffix("_std"))
    styles = [get_series_style(index, label, has_markers=True) for index, label in enumerate(points["series"].unique())]
    if not is_grid:
        styles = [replace(style, line_style="") for style in styles]

    with use_plot_style():
        figure = create_figure(_TITLE_HEIGHT_INCHES + _ROW_HEIGHT_INCHES * len(row_keys), [ZERO_SHOT_STYLE, *styles])
        title = f"Mean over streams. Selected on: {selection_split_description}"
        figure.suptitle(textwrap.fill(title, _TITLE_WIDTH_CHARACTERS), x=0.01, ha="left", fontsize="medium")
        axes_grid = figure.subplots(len(row_keys), len(metrics), squeeze=False)
        for key, axes_row in zip(row_keys, axes_grid, strict=True):
            points["x"] = [sweep.parameters[key].encode(trial.parameters[key]) for trial in trials]
            for metric, axes in zip(metrics, axes_row, strict=True):
                _plot_metric(axes, points, metric, styles)
                _format_parameter_axis(axes, key, sweep.parameters[key])
        save_figure(figure, path.parent, path.stem)


def _choose_layout(sweep: SweepConfig) -> tuple[list[str], str | None]:
    """Return the keys that get a row of panels, and the key, if any, whose values become separate series."""
    varying_keys = [key for key, parameter in sweep.parameters.items() if not parameter.is_constant]
    keys = varying_keys or list(sweep.parameters)
    if sweep.method == "grid" and len(keys) == 2:
        return [keys[0]], keys[1]
    return keys, None


def _compute_seed_stds(trial: Trial, sweep_directory: Path, metrics: Sequence[str]) -> dict[str, float]:
    """Return the standard deviation over seeds of each metric's mean over the trial's other settings."""
    results = load_stored_results(get_trial_directory(sweep_directory, trial.index)).values()
    means_by_seed = [
        compute_mean_metrics([result for result in results if result.row.seed == seed], metrics)
        for seed in {result.row.seed for result in results}
    ]
    return {str(metric): std for metric, std in pd.DataFrame(means_by_seed).std().items()}


def _plot_metric(axes: Axes, points: pd.DataFrame, metric: str, styles: Sequence[SeriesStyle]) -> None:
    """Plot `metric` against `x`. `points` has one row per trial, and `styles` one element per value of `series`."""
    for style, (_, series_points) in zip(styles, points.groupby("series", sort=False), strict=True):
        means = series_points.groupby("x")[[metric, f"{metric}_std"]].mean()
        plot_band(axes, means.index, means[metric], means[f"{metric}_std"], style)
    if f"zero_shot_{metric}" in points:
        axes.plot(points.groupby("x")[f"zero_shot_{metric}"].mean(), **ZERO_SHOT_STYLE.to_line_properties())
    axes.set_ylabel(f"{METRIC_TITLES[metric]} (%)" if metric in METRIC_TITLES else metric)


def _format_parameter_axis(axes: Axes, key: str, parameter: Parameter) -> None:
    axes.set_xlabel(key)
    if parameter.values:
        axes.set_xticks(range(len(parameter.values)), [str(value) for value in parameter.values])
    elif parameter.is_logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params("x", which="minor", labelbottom=False)
