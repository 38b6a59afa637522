"""Rendering report.html."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
from matplotlib.ticker import MaxNLocator

from ltta.reporting.aggregation import SeedGroup
from ltta.reporting.cells import Score, get_display_text, split_cell
from ltta.reporting.formats import Table
from ltta.reporting.names import METRIC_TITLES
from ltta.reporting.plot_style import ZERO_SHOT_COLOR, get_color
from ltta.reporting.ranking import Ranking

_MAX_CONFUSIONS = 6
_MAX_EXPANDED_SECTIONS = 6
_MAX_GAIN_TICKS = 5
_MIN_GAIN_RANGE = 0.1


@dataclass(frozen=True, kw_only=True)
class PageFigure:
    """A figure as an `<svg>` element. `name` is the stem of its files under `figures/`."""

    name: str
    caption: str
    svg: str


@dataclass(frozen=True, kw_only=True)
class PageSection:
    """The plots of the methods that ran on the same streams.

    Attributes:
        title: The dataset and the stream's settings.
        groups: The methods.
        svg: The output of `render_stream_plots`.
        figures: Further figures of these streams.
    """

    title: str
    groups: list[SeedGroup]
    svg: str
    figures: list[PageFigure]


@dataclass(frozen=True, kw_only=True)
class _Confusion:
    """A pair of confused classes. `percentage` is relative to the images of the true class, over all seeds."""

    true_class: str
    predicted_class: str
    image_count: int
    percentage: float


def render_page(
    *,
    stream_count: int,
    ranking: Ranking,
    ranking_table: Table,
    figures: Sequence[PageFigure],
    tables: Sequence[Table],
    sections: Sequence[PageSection],
) -> str:
    """Return the self-contained page: the ranking, the figures across settings, the tables, and the streams' plots."""
    template_source = (files("ltta.reporting") / "report.html").read_text()
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["score"] = lambda cell: isinstance(cell, Score)
    return environment.from_string(template_source).render(
        stream_count=stream_count,
        ranking=ranking,
        ranking_table=ranking_table,
        gain_ticks=_choose_gain_ticks(ranking),
        figures=figures,
        tables=tables,
        sections=sections,
        expand_all_sections=len(sections) <= _MAX_EXPANDED_SECTIONS,
        metric_titles=METRIC_TITLES,
        zero_shot_color=ZERO_SHOT_COLOR,
        get_color=get_color,
        get_display_text=get_display_text,
        get_top_confusions=_get_top_confusions,
        split_cell=split_cell,
    )


def _choose_gain_ticks(ranking: Ranking) -> list[float]:
    """Return round values whose range contains zero and every gain with its interval."""
    gains = [gain for method in ranking.methods for gain in method.gains.values()]
    values = [0, _MIN_GAIN_RANGE, *(value for gain in gains for value in gain.interval or [gain.mean])]
    ticks = MaxNLocator(_MAX_GAIN_TICKS, steps=[1, 2, 5, 10]).tick_values(min(values), max(values))
    return [round(float(tick), 6) for tick in ticks]


def _get_top_confusions(group: SeedGroup) -> list[_Confusion]:
    confusion_counts = Counter[tuple[int, int]]()
    for result in group.results:
        for label, prediction, image_count in result.confusions:
            confusion_counts[label, prediction] += image_count

    class_names = group.results[0].class_names
    confusions = []
    for (label, prediction), image_count in confusion_counts.most_common(_MAX_CONFUSIONS):
        class_size = sum(result.class_counts[label] for result in group.results)
        confusions.append(
            _Confusion(
                true_class=class_names[label],
                predicted_class=class_names[prediction],
                image_count=image_count,
                percentage=100 * image_count / class_size,
            )
        )
    return confusions
