"""Writing report.html, the exported tables and the figures."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ltta.experiment.results import StreamResult
from ltta.reporting import plots
from ltta.reporting.aggregation import SeedGroup, group_by_seed, partition_groups
from ltta.reporting.axis_tables import build_axis_tables, build_few_shot_table
from ltta.reporting.baseline import ZERO_SHOT_BASELINE, Baseline, find_baseline
from ltta.reporting.benchmark_tables import (
    build_benchmark_tables,
    build_head_tail_tables,
    build_mean_over_axis_tables,
    build_means_table,
    build_unknown_tables,
)
from ltta.reporting.comparison import describe_groups
from ltta.reporting.comparison_plots import draw_imbalance_figure, draw_ranking_figure, draw_shots_figure
from ltta.reporting.exports import export_tables, remove_stale_figures
from ltta.reporting.formats import Table, format_text, remove_control_characters
from ltta.reporting.page import PageFigure, PageSection, render_page
from ltta.reporting.plot_style import NamedFigure, render_svg, save_figure, use_plot_style
from ltta.reporting.ranking import build_ranking_table, rank_methods
from ltta.reporting.setting import Setting
from ltta.reporting.tables import (
    build_cost_table,
    build_efficiency_table,
    build_gains_table,
    build_scores_table,
    build_shots_table,
)
from ltta.utils.file_io import write_text_atomic

REPORT_FILE = "report.html"
TABLES_DIRECTORY = "tables"
FIGURES_DIRECTORY = "figures"

_VALIDATION_PREFIX = "validation_"
_FILE_NAME_AXES = ("heads", "corruption", "order", "domain", "unknown")
_MAX_FILE_NAME_SUFFIX_LENGTH = 80


def format_summary_tables(results: Sequence[StreamResult]) -> str:
    """Return the tables that a command prints when it ends: the scores, the means over datasets, and any AUROC."""
    tables = [
        table
        for groups in _group_by_split(results)
        for table in (build_scores_table(groups), build_means_table(groups), *build_unknown_tables(groups))
    ]
    return "\n\n".join(format_text(table) for table in tables if table is not None)


def format_ranking(results: Sequence[StreamResult], baseline: Baseline) -> str:
    """Return the ranking for a terminal, followed by the sentence that names the winner."""
    ranking = rank_methods(_group_by_split(results)[0], baseline)
    return f"{format_text(build_ranking_table(ranking))}\n{remove_control_characters(ranking.verdict)}"


def resolve_baseline(results: Sequence[StreamResult], name: str | None) -> Baseline:
    """Return the baseline that `name` denotes among the test streams, as `find_baseline` does."""
    return find_baseline(_group_by_split(results)[0], name)


def write_report(
    results: Sequence[StreamResult],
    directory: Path,
    extra_tables: Sequence[Table] = (),
    *,
    baseline: Baseline = ZERO_SHOT_BASELINE,
    all_figures: bool = False,
) -> None:
    """Write a self-contained `report.html` in `directory`, its tables in `tables/` and its figures in `figures/`.

    Args:
        results: The streams to report. If only some are validation streams, those get separate tables.
        directory: The output directory.
        extra_tables: Tables to show before those of `results`.
        baseline: The output of `resolve_baseline`. Separate validation tables always use zero-shot.
        all_figures: Whether to also write the ranking's figure, and each stream's panels and diagnostics. They take
            about a second per stream. The figures across settings and of changing streams are always written.
    """
    groups, *validation_groups = groups_by_split = _group_by_split(results)
    ranking = rank_methods(groups, baseline)
    ranking_table = build_ranking_table(ranking)
    tables = [*extra_tables, *_build_report_tables(groups, baseline)]
    for split_groups in validation_groups:
        validation_tables = _build_report_tables(split_groups, ZERO_SHOT_BASELINE)
        tables += [replace(table, name=f"{_VALIDATION_PREFIX}{table.name}") for table in validation_tables]
    export_tables([ranking_table, *tables], directory / TABLES_DIRECTORY)

    writer = _FigureWriter(directory / FIGURES_DIRECTORY)
    with use_plot_style():
        if all_figures:
            writer.save(draw_ranking_figure(ranking))
        figures = [
            *writer.save_for_page(draw_imbalance_figure(groups)),
            *writer.save_for_page(draw_shots_figure(groups)),
        ]
        sections = [
            _build_section(section_groups, number, writer, all_figures=all_figures)
            for number, section_groups in enumerate(_iterate_same_stream_groups(groups_by_split), start=1)
        ]
    remove_stale_figures(writer.directory, writer.saved_names)

    html = render_page(
        stream_count=len(results),
        ranking=ranking,
        ranking_table=ranking_table,
        figures=figures,
        tables=tables,
        sections=sections,
    )
    write_text_atomic(directory / REPORT_FILE, html)


class _FigureWriter:
    """Saves figures in `directory`, and records their names. Each method ignores None."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.saved_names: set[str] = set()

    def save(self, figure: NamedFigure | None) -> None:
        """Write the figure as PDF and PNG."""
        if figure is not None:
            save_figure(figure.figure, self.directory, figure.name)
            self.saved_names.add(figure.name)

    def save_for_page(self, figure: NamedFigure | None) -> list[PageFigure]:
        """Write the figure, and return its rendering for the page as a list of one element."""
        if figure is None:
            return []
        self.save(figure)
        return [PageFigure(name=figure.name, caption=figure.caption, svg=render_svg(figure.figure))]


def _group_by_split(results: Sequence[StreamResult]) -> list[list[SeedGroup]]:
    """Group the test streams, and then the validation streams. Either is omitted if it is empty."""
    test_results = [result for result in results if result.row.split != "val"]
    validation_results = [result for result in results if result.row.split == "val"]
    return [group_by_seed(subset) for subset in (test_results, validation_results) if subset]


def _build_report_tables(groups: Sequence[SeedGroup], baseline: Baseline) -> list[Table]:
    tables = [
        *build_mean_over_axis_tables(groups),
        *build_axis_tables(groups),
        build_few_shot_table(groups),
        *build_benchmark_tables(groups),
        *build_unknown_tables(groups),
        *build_head_tail_tables(groups),
        build_scores_table(groups),
        build_gains_table(groups, baseline),
        build_shots_table(groups),
        build_efficiency_table(groups),
        build_cost_table(groups),
    ]
    return [table for table in tables if table is not None and not table.cells.empty]


def _iterate_same_stream_groups(groups_by_split: Sequence[Sequence[SeedGroup]]) -> Iterator[list[SeedGroup]]:
    for groups in groups_by_split:
        yield from partition_groups(
            groups, lambda group: (group.input_fingerprints, group.setting.without("shots"))
        ).values()


def _build_section(groups: list[SeedGroup], number: int, writer: _FigureWriter, *, all_figures: bool) -> PageSection:
    setting = groups[0].setting
    title = describe_groups(groups, shown_axes=["shots"])
    suffix = f"{number}_{_format_file_name_suffix(setting)}"

    figures = []
    if setting.is_changing and (figure := plots.draw_windowed_figure(groups)):
        caption = "Windowed accuracy. A dotted line marks a change of the stream"
        figures += writer.save_for_page(NamedFigure(name=f"windowed_{suffix}", caption=caption, figure=figure))
    if all_figures:
        writer.save(NamedFigure(name=f"stream_{suffix}", caption=title, figure=plots.draw_stream_figure(groups)))
        if figure := plots.draw_diagnostics_figure(groups):
            caption = "The methods' diagnostics. The prior error is a total variation distance"
            figures += writer.save_for_page(NamedFigure(name=f"diagnostics_{suffix}", caption=caption, figure=figure))
    return PageSection(title=title, groups=groups, svg=plots.render_stream_plots(groups), figures=figures)


def _format_file_name_suffix(setting: Setting) -> str:
    """Return the dataset, the imbalance ratio and each other stream setting that is not the default, as ASCII words."""
    values = [setting[axis] for axis in _FILE_NAME_AXES if not setting.has_default(axis)]
    text = " ".join([setting["dataset"], "imbalance", setting["imbalance"], *values])
    return re.sub(r"[^A-Za-z0-9]+", "_", text)[:_MAX_FILE_NAME_SUFFIX_LENGTH]
