"""The style, legend, bands and file formats that all plots share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ltta.utils.file_io import atomic_write

ZERO_SHOT_COLOR = "#444444"
_SERIES_COLORS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#882255",
    "#999933",
    "#332288",
    "#44aa99",
)
_RC_PARAMS = {
    "svg.fonttype": "none",  # the browser renders the text of an SVG, with its own fonts
    "pdf.fonttype": 42,  # TrueType, because publishers reject Type 3 fonts
    "text.parse_math": False,  # names may contain "$"
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
}
_LINE_STYLES = ("-", "-.", ":")
_MARKERS = "osD^vPX<>p"
_BAND_OPACITY = 0.15
# The text width of a single-column paper, so that a figure is included at its own font size.
_FIGURE_WIDTH_INCHES = 5.5
_PNG_DPI = 200
_LEGEND_ROW_INCHES = 0.17
_LEGEND_WIDTH_CHARACTERS = 92
_LEGEND_HANDLE_CHARACTERS = 8
# Without a date, the same results always give the same metadata.
_EMPTY_SVG_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))
_EMPTY_PDF_METADATA = {"CreationDate": None}


@dataclass(frozen=True, kw_only=True)
class SeriesStyle:
    """The legend entry and the appearance of one series."""

    label: str
    color: str
    line_style: str
    marker: str = ""

    def to_line_properties(self) -> dict[str, Any]:
        """Return the keyword arguments of `Axes.plot`."""
        return {"color": self.color, "linestyle": self.line_style, "marker": self.marker}


@dataclass(frozen=True, kw_only=True)
class NamedFigure:
    """A figure of the report. `name` is the stem of its files."""

    name: str
    caption: str
    figure: Figure


ZERO_SHOT_STYLE = SeriesStyle(label="Zero-shot", color=ZERO_SHOT_COLOR, line_style="--")


def get_color(series_index: int) -> str:
    """Return the color of a series. The palette repeats after ten series."""
    return _SERIES_COLORS[series_index % len(_SERIES_COLORS)]


def get_series_style(series_index: int, label: str, *, has_markers: bool = False) -> SeriesStyle:
    """Return the style of a series. The line style changes when the palette repeats."""
    return SeriesStyle(
        label=label,
        color=get_color(series_index),
        line_style=_LINE_STYLES[series_index // len(_SERIES_COLORS) % len(_LINE_STYLES)],
        marker=_MARKERS[series_index % len(_MARKERS)] if has_markers else "",
    )


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the shared style to the figures that the block creates and saves."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        # A user's label may contain a glyph that Matplotlib's fonts lack. In an SVG, the browser renders it.
        warnings.filterwarnings("ignore", "Glyph")
        yield


def create_figure(height_inches: float, styles: Sequence[SeriesStyle]) -> Figure:
    """Create a figure of the paper's text width, with `height_inches` for its axes and a legend of `styles` below."""
    labels = [textwrap.fill(style.label, _LEGEND_WIDTH_CHARACTERS - _LEGEND_HANDLE_CHARACTERS) for style in styles]
    entry_width = max(map(len, labels), default=0) + _LEGEND_HANDLE_CHARACTERS
    column_count = max(_LEGEND_WIDTH_CHARACTERS // entry_width, 1)
    line_count = sum(label.count("\n") + 1 for label in labels)
    legend_height = _LEGEND_ROW_INCHES * math.ceil(line_count / column_count)
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, height_inches + legend_height), layout="constrained")
    if styles:
        handles = [Line2D([], [], **style.to_line_properties()) for style in styles]
        figure.legend(handles, labels, loc="outside lower center", ncols=column_count, frameon=False, columnspacing=1.2)
    return figure


def create_panels(figure: Figure, panel_count: int, max_columns: int) -> list[Axes]:
    """Add `panel_count` axes to `figure`, in rows of at most `max_columns`."""
    column_count = min(panel_count, max_columns)
    row_count = math.ceil(panel_count / column_count)
    return [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def plot_band(axes: Axes, x: ArrayLike, means: ArrayLike, stds: ArrayLike, style: SeriesStyle) -> None:
    """Plot `means`, with a band of one standard deviation wherever `stds` is not NaN."""
    means, stds = np.asarray(means, dtype=float), np.asarray(stds, dtype=float)
    axes.plot(x, means, **style.to_line_properties())
    if not np.isnan(stds).all():
        axes.fill_between(x, means - stds, means + stds, color=style.color, alpha=_BAND_OPACITY, linewidth=0)


def plot_seed_band(axes: Axes, x: ArrayLike, values_by_seed: ArrayLike, style: SeriesStyle) -> None:
    """Plot the mean over seeds of `values_by_seed`, shape (num_seeds, len(x)), with its band if there are several."""
    values = np.asarray(values_by_seed, dtype=float)
    stds = values.std(axis=0, ddof=1) if len(values) > 1 else np.nan
    plot_band(axes, x, values.mean(axis=0), stds, style)


def render_svg(figure: Figure) -> str:
    """Return the figure as an `<svg>` element."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=_EMPTY_SVG_METADATA)
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def save_figure(figure: Figure, directory: Path, name: str) -> None:
    """Write `NAME.png` and `NAME.pdf` in `directory`."""
    with atomic_write(directory / f"{name}.png") as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=_PNG_DPI)
    # The first rendering has positioned the axes. Repeating that would double the time of each later one.
    figure.set_layout_engine(None)
    with atomic_write(directory / f"{name}.pdf") as temporary_path:
        figure.savefig(temporary_path, format="pdf", metadata=_EMPTY_PDF_METADATA)
