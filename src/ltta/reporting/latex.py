"""Typesetting a `Table` for a single-column paper, with no package but booktabs.

Nothing is scaled. A table that is too wide at the smallest font size is split into stacked panels that repeat the
label columns, and one that is too tall continues in further floats with the same number.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from ltta.reporting.cells import Cell, Name, Score, get_display_text, split_cell
from ltta.reporting.formats import Table
from ltta.reporting.latex_text import escape_latex, estimate_width, wrap_text

# All lengths are in TeX points.
TEXT_WIDTH = 5.5 * 72.27
_MAX_FLOAT_HEIGHT = 8.5 * 72.27
_FONT_SIZES = (9, 8)
_LINE_SPACING = 1.2
# On each side of a column. The layout assumes the minimum, and a table with width to spare gets up to the maximum.
_MIN_COLUMN_PADDING = 2
_MAX_COLUMN_PADDING = 6
_BALANCING_STEP = 4
_CAPTION_FONT_SIZE = 10
_PANEL_RULES_HEIGHT = 26
_SEPARATOR_HEIGHT = 5.5
_BOLD_WIDTH_FACTOR = 1.16
# A subscript is set in the 6-point font, whose glyphs are about 15% wider per em than those of the 8-point font.
_SUBSCRIPT_WIDTH_SIZE = 7.1
# The total width of the label columns: the limits to try with one such column, and the increase for each further one.
_LABEL_WIDTH_LIMITS = (0.45 * TEXT_WIDTH, 0.28 * TEXT_WIDTH)
_EXTRA_LABEL_WIDTH = 0.1 * TEXT_WIDTH
_MAX_LABELS_WIDTH = 0.66 * TEXT_WIDTH
_MAX_VALUE_WIDTH = 0.3 * TEXT_WIDTH
# LaTeX fails if too many floats are waiting for a page.
_MAX_PENDING_FLOATS = 12
_NEGATIVE_SIGN = re.compile(r"(?<![\w.])-(?=\d)")
_BLANK_STD = "0.00"


@dataclass(frozen=True)
class _Box:
    """LaTeX code, with an upper bound of its width and its number of lines."""

    code: str
    width: float
    line_count: int = 1


@dataclass(frozen=True, kw_only=True)
class _ColumnGroup:
    """One column of a `Table`, typeset as one column per metric.

    Attributes:
        title: The header, which spans all columns of the group.
        subtitles: The header of each column. It is empty if the table has no `metric_names`.
        rows: The boxes of each body row.
        alignment: The `tabular` column type.
    """

    title: _Box
    subtitles: list[_Box]
    rows: list[list[_Box]]
    alignment: str

    @property
    def column_count(self) -> int:
        """The number of `tabular` columns."""
        return max(len(self.subtitles), 1)

    @property
    def width(self) -> float:
        """The width, including the padding."""
        return max(_measure_columns(self.subtitles, self.rows), self.title.width) + 2 * _MIN_COLUMN_PADDING


@dataclass(frozen=True)
class _Layout:
    """The font size, and the column groups of each panel, starting with the labels."""

    font_size: int
    panels: list[list[_ColumnGroup]]

    @property
    def line_height(self) -> float:
        """The distance between baselines."""
        return _LINE_SPACING * self.font_size

    @property
    def column_padding(self) -> int:
        """The largest padding at which every panel fits."""
        spare_padding = min(
            (TEXT_WIDTH - sum(group.width for group in panel)) / (2 * sum(group.column_count for group in panel))
            for panel in self.panels
        )
        return min(_MIN_COLUMN_PADDING + int(spare_padding), _MAX_COLUMN_PADDING)


def format_latex(table: Table) -> str:
    """Render a table as one or more `table` floats, with the notes in its caption and the label `tab:NAME`."""
    layout = _choose_layout(table)
    caption = " ".join([f"{table.title}.", *table.typeset_notes])
    label = table.name.replace("_", "-")
    lines = [r"% Needs \usepackage{booktabs}"]
    for index, blocks in enumerate(_paginate(table, layout, caption)):
        if index > 0 and index % _MAX_PENDING_FLOATS == 0:
            lines.append(r"\clearpage")
        lines += [r"\begin{table}[tbp]", r"\centering"]
        if index == 0:
            lines += [rf"\caption{{{escape_latex(caption)}}}", rf"\label{{tab:{label}}}"]
        else:
            lines += [r"\addtocounter{table}{-1}", rf"\caption{{{escape_latex(table.title)} (continued).}}"]
        lines += [
            rf"\fontsize{{{layout.font_size}}}{{{layout.line_height:.1f}}}\selectfont",
            rf"\setlength{{\tabcolsep}}{{{layout.column_padding}pt}}",
        ]
        for panel, row_indices in blocks:
            lines.append(r"\par\medskip")
            lines += _format_panel(table, panel, row_indices, fills_width=len(layout.panels) > 1)
        lines.append(r"\end{table}")
    return "\n".join(lines) + "\n"


def _choose_layout(table: Table) -> _Layout:
    """Return the layout with the fewest panels, preferring unwrapped labels and then the larger font."""
    layouts = []
    for width_limit in _LABEL_WIDTH_LIMITS:
        labels_width = min(width_limit + _EXTRA_LABEL_WIDTH * (table.label_column_count - 1), _MAX_LABELS_WIDTH)
        for font_size in _FONT_SIZES:
            layouts.append(_build_layout(table, font_size, labels_width))
            if len(layouts[-1].panels) == 1:
                return layouts[-1]
    return min(layouts, key=lambda layout: len(layout.panels))


def _build_layout(table: Table, font_size: int, labels_width: float) -> _Layout:
    columns = list(zip(table.header_cells, zip(*table.body_cells, strict=True), strict=True))
    label_columns = columns[: table.label_column_count]
    natural_widths = [_measure_label_column(title, cells, font_size) for title, cells in label_columns]
    max_label_width = _compute_width_limit(natural_widths, labels_width - 2 * _MIN_COLUMN_PADDING * len(label_columns))
    labels = [
        _build_label_group(title, cells, font_size, min(width, max_label_width))
        for (title, cells), width in zip(label_columns, natural_widths, strict=True)
    ]
    values = [_build_value_group(table, title, cells, font_size) for title, cells in columns[len(labels) :]]
    panels = _split_into_panels(values, TEXT_WIDTH - sum(group.width for group in labels))
    return _Layout(font_size, [[*labels, *panel] for panel in panels])


def _measure_label_column(title: Cell, cells: Sequence[Cell], font_size: int) -> float:
    """Return the width at which no cell is wrapped, and the title only between words."""
    texts = [*_format_title(title).split(), *map(get_display_text, cells)]
    return max(estimate_width(text, font_size) for text in texts)


def _compute_width_limit(natural_widths: Sequence[float], total_width: float) -> float:
    """Return the width to which the widest columns must be wrapped so that all fit in `total_width`."""
    for index, width in enumerate(sorted(natural_widths)):
        equal_share = total_width / (len(natural_widths) - index)
        if width > equal_share:
            return equal_share
        total_width -= width
    return math.inf


def _split_into_panels(groups: list[_ColumnGroup], max_width: float) -> list[list[_ColumnGroup]]:
    """Split `groups` into the fewest panels of at most `max_width`, and make their widths about equal."""
    widths = [group.width for group in groups]
    panel_starts = _find_panel_starts(widths, max_width)
    for narrower_width in range(int(max_width), 0, -_BALANCING_STEP):
        narrower_starts = _find_panel_starts(widths, narrower_width)
        if len(narrower_starts) > len(panel_starts):
            break
        panel_starts = narrower_starts
    return [groups[start:end] for start, end in pairwise([*panel_starts, len(groups)])]


def _find_panel_starts(widths: Sequence[float], max_width: float) -> list[int]:
    """Fill panels from left to right, and return the index of the first column group of each."""
    starts = [0]
    for index in range(1, len(widths)):
        if sum(widths[starts[-1] : index + 1]) > max_width:
            starts.append(index)
    return starts


def _build_label_group(title: Cell, cells: Sequence[Cell], font_size: int, max_width: float) -> _ColumnGroup:
    rows = [[_build_text_box(get_display_text(cell), font_size, max_width, alignment="l")] for cell in cells]
    title_box = _build_text_box(_format_title(title), font_size, max_width, alignment="l", anchor="b")
    return _ColumnGroup(title=title_box, subtitles=[], rows=rows, alignment="l")


def _build_value_group(table: Table, title: Cell, cells: Sequence[Cell], font_size: int) -> _ColumnGroup:
    split_rows = [split_cell(cell, table.get_column_span(table.label_column_count)) for cell in cells]
    has_std = any(isinstance(cell, Score) and cell.std_text for cell in chain.from_iterable(split_rows))
    rows = [[_build_value_box(cell, font_size, has_std=has_std) for cell in row] for row in split_rows]
    subtitles = [_build_text_box(name, font_size, _MAX_VALUE_WIDTH, alignment="c") for name in table.metric_names]

    title_text = _format_title(title)
    longest_word_width = max((estimate_width(word, font_size) for word in title_text.split()), default=0)
    title_width = max(_measure_columns(subtitles, rows), min(longest_word_width, _MAX_VALUE_WIDTH))
    title_box = _build_text_box(title_text, font_size, title_width, alignment="c", anchor="b")
    return _ColumnGroup(title=title_box, subtitles=subtitles, rows=rows, alignment="r")


def _format_title(title: Cell) -> str:
    """Capitalize a built-in column title. A `Name` may be a user's, and stays as it is."""
    if isinstance(title, Name):
        return title.display
    text = str(title)
    return text[:1].upper() + text[1:]


def _measure_columns(subtitles: list[_Box], rows: list[list[_Box]]) -> float:
    """Return the width of adjacent columns, including the padding between them."""
    columns = list(zip(*filter(None, [subtitles, *rows]), strict=True))
    return sum(max(box.width for box in column) for column in columns) + 2 * _MIN_COLUMN_PADDING * (len(columns) - 1)


def _build_value_box(cell: str | Name | Score, font_size: int, *, has_std: bool) -> _Box:
    """Typeset a value. With `has_std`, one without a standard deviation is padded, so that the means line up."""
    if not isinstance(cell, Score):
        text = _NEGATIVE_SIGN.sub("−", get_display_text(cell))
        box = _build_text_box(text, font_size, _MAX_VALUE_WIDTH, alignment="r")
    elif cell.is_best:
        box = _Box(rf"\textbf{{{cell.mean_text}}}", _BOLD_WIDTH_FACTOR * estimate_width(cell.mean_text, font_size))
    else:
        box = _Box(cell.mean_text, estimate_width(cell.mean_text, font_size))
    if not has_std:
        return box

    std_text = cell.std_text if isinstance(cell, Score) else ""
    subscript = rf"$_{{\pm {std_text}}}$" if std_text else rf"\hphantom{{$_{{\pm {_BLANK_STD}}}$}}"
    subscript_width = estimate_width(f"±{std_text or _BLANK_STD}", _SUBSCRIPT_WIDTH_SIZE)
    return _Box(box.code + subscript, box.width + subscript_width, box.line_count)


def _build_text_box(text: str, font_size: int, max_width: float, *, alignment: str, anchor: str = "t") -> _Box:
    lines = wrap_text(text, max_width, font_size)
    code = r"\\".join(map(escape_latex, lines))
    if len(lines) > 1:
        code = rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{code}\end{{tabular}}"
    return _Box(code, max(estimate_width(line, font_size) for line in lines), len(lines))


def _paginate(table: Table, layout: _Layout, caption: str) -> Iterator[list[tuple[list[_ColumnGroup], list[int]]]]:
    """Yield the content of each float: panels, each with the indices of its rows."""
    caption_line_count = len(wrap_text(caption, TEXT_WIDTH, _CAPTION_FONT_SIZE)) + 1
    max_height = _MAX_FLOAT_HEIGHT - caption_line_count * _LINE_SPACING * _CAPTION_FONT_SIZE
    blocks: list[tuple[list[_ColumnGroup], list[int]]] = []
    float_height = 0.0
    for panel in layout.panels:
        for row_indices, height in _split_rows(table, panel, layout.line_height, max_height):
            if blocks and float_height + height > max_height:
                yield blocks
                blocks, float_height = [], 0.0
            blocks.append((panel, row_indices))
            float_height += height
    yield blocks


def _split_rows(
    table: Table, panel: list[_ColumnGroup], line_height: float, max_height: float
) -> Iterator[tuple[list[int], float]]:
    """Yield runs of row indices that fit in `max_height` below the panel's header, each with its total height."""
    header_line_count = max(group.title.line_count for group in panel) + bool(table.metric_names)
    header_height = _PANEL_RULES_HEIGHT + header_line_count * line_height
    row_indices: list[int] = []
    height = header_height
    for index in range(len(table.cells)):
        row_height = line_height * max(box.line_count for group in panel for box in group.rows[index])
        row_height += _SEPARATOR_HEIGHT * (index in table.separator_rows)
        if row_indices and height + row_height > max_height:
            yield row_indices, height
            row_indices, height = [], header_height
        row_indices.append(index)
        height += row_height
    yield row_indices, height


def _format_panel(table: Table, panel: list[_ColumnGroup], row_indices: list[int], *, fills_width: bool) -> list[str]:
    column_types = "".join(group.alignment * group.column_count for group in panel)
    if fills_width:
        lines = [rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{column_types}@{{}}}}"]
    else:
        lines = [rf"\begin{{tabular}}{{{column_types}}}"]
    lines += [r"\toprule", *_format_header(panel), r"\midrule"]
    for index in row_indices:
        if index in table.separator_rows and index != row_indices[0]:
            lines.append(r"\midrule")
        lines.append(_format_row([box.code for group in panel for box in group.rows[index]]))
    return [*lines, r"\bottomrule", r"\end{tabular*}" if fills_width else r"\end{tabular}"]


def _format_header(panel: list[_ColumnGroup]) -> list[str]:
    """Return the row of titles, or for groups of several columns two rows with rules between them."""
    group_titles: list[str] = []
    column_titles: list[str] = []
    rules = ""
    for group in panel:
        if group.subtitles:
            first_column = len(column_titles) + 1
            rules += rf"\cmidrule(lr){{{first_column}-{first_column + group.column_count - 1}}}"
            group_titles.append(_center(group.title, group.column_count))
            column_titles += [_center(subtitle, 1) for subtitle in group.subtitles]
        else:
            group_titles.append("")
            column_titles.append(group.title.code if group.alignment == "l" else _center(group.title, 1))
    if not rules:
        return [_format_row(column_titles)]
    return [_format_row(group_titles), rules, _format_row(column_titles)]


def _center(box: _Box, column_count: int) -> str:
    return rf"\multicolumn{{{column_count}}}{{c}}{{{box.code}}}"


def _format_row(codes: Sequence[str]) -> str:
    return " & ".join(codes) + r" \\"
