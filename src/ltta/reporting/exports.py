"""The files in a report's `tables/` and `figures/` directories."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ltta.reporting.formats import Table, format_markdown
from ltta.reporting.latex import format_latex
from ltta.utils.csv_io import write_csv
from ltta.utils.file_io import write_text_atomic

# The files that only some reports have. Other files in these directories may be the user's.
_OPTIONAL_TABLE_FILE = re.compile(
    r"(validation_(scores|gains|efficiency|cost)|(validation_)?(ranking|shots|by_[a-z_]+|mean_over_[a-z]+(_\d+)?"
    r"|(benchmark|head_tail|unknown)_\d+))\.(md|tex|csv)"
)
_OPTIONAL_FIGURE_FILE = re.compile(r"(ranking|by_[a-z]+|(windowed|stream|diagnostics)_\d+_[\w-]*)\.(pdf|png)")


def export_tables(tables: Sequence[Table], directory: Path) -> None:
    """Write each table as `NAME.md`, `.tex` and `.csv`, and delete those that only an earlier report had."""
    for table in tables:
        write_text_atomic(directory / f"{table.name}.md", format_markdown(table))
        write_text_atomic(directory / f"{table.name}.tex", format_latex(table))
        write_csv(directory / f"{table.name}.csv", columns=table.header, rows=table.rows)
    _remove_stale_files(directory, _OPTIONAL_TABLE_FILE, {table.name for table in tables})


def remove_stale_figures(directory: Path, current_names: Collection[str]) -> None:
    """Delete the figures that only an earlier report in `directory` had."""
    _remove_stale_files(directory, _OPTIONAL_FIGURE_FILE, current_names)


def _remove_stale_files(directory: Path, name_pattern: re.Pattern[str], current_stems: Collection[str]) -> None:
    for path in directory.glob("*"):
        if name_pattern.fullmatch(path.name) and path.stem not in current_stems:
            path.unlink()
