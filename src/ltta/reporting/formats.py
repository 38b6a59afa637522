"""The `Table` type and its rendering as plain text and Markdown.

Dataset, class and method names come from users, so each format escapes the characters that it would interpret.
"""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from tabulate import tabulate
lazy import pandas as pd

from ltta.reporting.cells import MISSING_VALUE, Cell, Score, ScoreSet, split_cell

__all__ = ["MISSING_VALUE", "Table", "format_markdown", "format_text", "remove_control_characters"]

_NOTE_LINE_WIDTH = 116
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]+")
# Underscores inside a word, as in "zero_shot", are not Markdown syntax.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*<>\[\]|&~$]|(?<!\w)_+|_+(?!\w)")
_BEST_SCORE_NOTE = "The best score is in bold."
_EXCLUDED_ROWS_NOTE = "The best score is in bold, excluding oracles, non-causal methods and published scores."
_STD_NOTE = "± gives the standard deviation over seeds."


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table of the report.

    Attributes:
        name: The stem of the exported files.
        title: The heading or caption.
        cells: One unescaped `Cell` per element and per column title. The index is not shown.
        label_column_count: The number of leading columns that hold labels and are left-aligned.
        notes: Paragraphs shown below the table.
        metric_names: If the other columns hold `ScoreSet` cells, the title of each of their scores.
        separator_rows: The indices of the rows that have a rule above them.
        has_excluded_rows: Whether any row is excluded from the selection of the best score.
    """

    name: str
    title: str
    cells: pd.DataFrame
    label_column_count: int
    notes: tuple[str, ...] = ()
    metric_names: tuple[str, ...] = ()
    separator_rows: frozenset[int] = frozenset()
    has_excluded_rows: bool = False

    @property
    def header_cells(self) -> list[Cell]:
        """The column titles."""
        return [*self.cells.columns]

    @property
    def body_cells(self) -> list[list[Cell]]:
        """The cells below the header, row by row."""
        return self.cells.to_numpy().tolist()

    @property
    def header(self) -> list[str]:
        """The text of `header_cells`."""
        return [str(cell) for cell in self.header_cells]

    @property
    def rows(self) -> list[list[str]]:
        """The text of `body_cells`."""
        return [[str(cell) for cell in row] for row in self.body_cells]

    @property
    def typeset_notes(self) -> list[str]:
        """The notes for LaTeX and HTML, which also explain the standard deviations and the bold type."""
        scores = [
            part for row in self.body_cells for cell in row for part in split_cell(cell, 1) if isinstance(part, Score)
        ]
        is_std_explained = any("±" in note for note in self.notes)
        notes = [_STD_NOTE] if not is_std_explained and any(score.std_text for score in scores) else []
        if any(score.is_best for score in scores):
            notes.append(_EXCLUDED_ROWS_NOTE if self.has_excluded_rows else _BEST_SCORE_NOTE)
        return [*self.notes, *notes]

    def get_column_span(self, column_index: int) -> int:
        """Return the number of columns that LaTeX and HTML show for one column of `cells`."""
        return 1 if column_index < self.label_column_count else max(len(self.metric_names), 1)


def format_text(table: Table) -> str:
    """Render a table for a terminal."""
    grid = _format_grid(table, lambda cell: remove_control_characters(str(cell)), table_format="simple")
    notes = [textwrap.fill(remove_control_characters(note), _NOTE_LINE_WIDTH) for note in table.notes]
    return "\n".join([remove_control_characters(table.title), "", grid, *notes])


def format_markdown(table: Table) -> str:
    """Render a table as a GitHub-flavored Markdown pipe table, with the best scores in bold."""
    title = f"**{_escape_markdown(table.title)}**"
    grid = _format_grid(table, _format_markdown_cell, table_format="pipe")
    notes = [_escape_markdown(note) for note in table.notes]
    return "\n\n".join([title, grid, *notes]) + "\n"


def remove_control_characters(text: str) -> str:
    """Replace each run of control characters with a space."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def _format_grid(table: Table, format_cell: Callable[[Cell], str], *, table_format: str) -> str:
    header = [format_cell(cell) for cell in table.header_cells]
    rows = [[format_cell(cell) for cell in row] for row in table.body_cells]
    alignments = ["left" if index < table.label_column_count else "right" for index in range(len(header))]
    return tabulate(rows, header, tablefmt=table_format, disable_numparse=True, colalign=alignments)


def _format_markdown_cell(cell: Cell) -> str:
    match cell:
        case Score():
            return str(cell).replace(cell.mean_text, _format_markdown_mean(cell), 1)
        case ScoreSet():
            return " / ".join(_format_markdown_mean(score) if score else MISSING_VALUE for score in cell.scores)
        case _:
            return _escape_markdown(str(cell))


def _format_markdown_mean(score: Score) -> str:
    return f"**{score.mean_text}**" if score.is_best else score.mean_text


def _escape_markdown(text: str) -> str:
    def prefix_backslashes(match: re.Match[str]) -> str:
        return "".join(f"\\{character}" for character in match[0])

    return _MARKDOWN_SYNTAX.sub(prefix_backslashes, remove_control_characters(text))
