import re

import pytest

from ltta.reporting.aggregation import group_by_seed
from ltta.reporting.comparison_plots import draw_imbalance_figure
from ltta.reporting.plots import draw_diagnostics_figure, draw_windowed_figure, render_stream_plots


def render_geometry(results):
    """Return the paths and texts of the plots, without the SVG's random element IDs."""
    return re.findall(r' d="[^"]*"|>[^<]*</text>', render_stream_plots(group_by_seed(results)))


def test_render_stream_plots_is_independent_of_earlier_calls(make_result):
    result = make_result()
    larger_result = result.model_copy(update={"class_counts": [900, 50, 3]})
    expected = render_geometry([result])
    assert render_geometry([larger_result]) != expected

    actual = render_geometry([result])

    assert actual == expected


def test_imbalance_figure_has_band_of_one_std_over_seeds(make_result):
    results = [
        make_result(imbalance=ratio, seed=seed, accuracy=100 - ratio + 2 * seed, oracle=True)
        for ratio in (50, 10)
        for seed in range(3)
    ]

    figure = draw_imbalance_figure(group_by_seed(results)).figure

    axes = figure.axes[0]
    assert axes.lines[1].get_xydata().tolist() == [[10, 92], [50, 52]]
    assert set(axes.collections[1].get_paths()[0].vertices[:, 1]) == {90, 94, 50, 54}
    assert [text.get_text() for text in figure.legends[0].texts] == ["Zero-shot", "L-TTA (oracle)"]
    assert figure.get_figwidth() == 5.5


def test_diagnostics_figure_has_one_panel_per_diagnostic(make_result):
    curves = [{"images": 5, "accuracy": 1, "zero_shot_accuracy": 1}, {"images": 9, "accuracy": 1, "cache_size": 4}]

    figure = draw_diagnostics_figure(group_by_seed([make_result().model_copy(update={"curves": curves})]))

    (axes,) = figure.axes
    assert axes.get_title() == "cache size"
    assert axes.lines[0].get_xydata().tolist() == [[9, 4]]


def test_windowed_figure_averages_seeds_and_marks_change_points(make_result):
    def make_changing_result(seed):
        windows = [{"images": count, "accuracy": count + 2 * seed, "zero_shot_accuracy": 0} for count in (10, 20)]
        fields = {"windows": windows, "window_size": 10, "change_points": [14 + 2 * seed]}
        return make_result(seed=seed).model_copy(update=fields)

    figure = draw_windowed_figure(group_by_seed([make_changing_result(seed) for seed in range(2)]))

    change_line, _, method_line = figure.axes[0].lines
    assert change_line.get_xdata()[0] == pytest.approx(15)
    assert method_line.get_xydata().tolist() == [[10, 11], [20, 21]]
    assert draw_windowed_figure(group_by_seed([make_result()])) is None
