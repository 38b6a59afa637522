import pandas as pd
import pytest

from ltta.reporting.exports import export_tables
from ltta.reporting.formats import Table, format_markdown
from ltta.reporting.latex import format_latex

from helpers.files import read_csv


@pytest.fixture
def table():
    cells = pd.DataFrame({"name": [r"a|b <i> \input{x} & c_d", "=1+1"], "@#": ["1 ± 2", "3"]})
    return Table(name="example", title="50%", cells=cells, label_column_count=1)


def test_format_markdown_escapes_cells(table):
    assert r"a\|b \<i\> \\input{x} \& c_d" in format_markdown(table)


def test_format_latex_escapes_caption_header_and_cells(table):
    lines = format_latex(table).splitlines()

    assert r"\caption{50\%.}" in lines
    assert r"Name & \multicolumn{1}{c}{@\#} \\" in lines
    assert r"a\textbar{}b \textless{}i\textgreater{} \textbackslash{}input\{x\} \& c\_d & 1 $\pm$ 2 \\" in lines


def test_export_tables_escapes_spreadsheet_formulas(table, tmp_path):
    export_tables([table], tmp_path)

    assert read_csv(tmp_path / "example.csv")[1] == {"name": "'=1+1", "'@#": "3"}


def test_export_tables_deletes_only_stale_tables_of_earlier_report(table, tmp_path):
    for file_name in ("benchmark_2.tex", "by_order.csv", "benchmark_2_edited.tex", "notes.md"):
        (tmp_path / file_name).touch()

    export_tables([table], tmp_path)

    assert {path.stem for path in tmp_path.iterdir()} == {"example", "benchmark_2_edited", "notes"}
