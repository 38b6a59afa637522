"""The layout of LaTeX tables, measured on their code with the Computer Modern font that Matplotlib ships."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import matplotlib
import pytest
from matplotlib.ft2font import FT2Font, LoadFlags

from ltta.reporting.aggregation import group_by_seed
from ltta.reporting.benchmark_tables import build_benchmark_tables
from ltta.reporting.latex import format_latex
from ltta.reporting.tables import build_cost_table, build_gains_table, build_scores_table

TEXT_WIDTH = 5.5 * 72.27
TEXT_HEIGHT = 9 * 72.27
# Computer Modern's smaller sizes and its bold weight are wider per em than the 10-point regular font.
WIDTH_FACTORS = {9: 1.028, 8: 1.063, 6: 1.223}
BOLD_FACTOR = 1.15
DATASETS = [
    "ImageNet",
    "Caltech",
    "Pets",
    "Cars",
    "Flowers",
    "Food101",
    "Aircraft",
    "SUN397",
    "DTD",
    "EuroSAT",
    "UCF101",
]
METHODS = [*(f"method {index}" for index in range(17)), "W" * 70, "η=1 & 50% [a_b] {x} #^~\\$ " * 3, "c_tpt"]
MULTILINE_CELL = re.compile(r"\\begin\{tabular\}\[.\]\{@\{\}.@\{\}\}(.*?)\\end\{tabular\}")
PANEL = re.compile(r"\\toprule\n(.*?)\\bottomrule", re.DOTALL)


@pytest.fixture
def large_tables(make_result):
    """The LaTeX code of each kind of table, for 11 datasets, 20 methods and 2 seeds, by name."""
    results = [
        make_result(
            benchmark_dataset=dataset,
            method=method,
            seed=seed,
            accuracy=60 + index + 15 * seed,
            macro_f1=50 + seed,
            oracle=index == 3,
            tuned_on_test=index == 3,
        )
        for dataset in DATASETS
        for index, method in enumerate(METHODS)
        for seed in range(2)
    ]
    groups = group_by_seed(results)
    tables = [
        *build_benchmark_tables(groups),
        *(build(groups) for build in (build_scores_table, build_gains_table, build_cost_table)),
    ]
    return {table.name: format_latex(table) for table in tables}


@cache
def measure_glyph(glyph):
    """Return the advance width in em."""
    font = FT2Font(Path(matplotlib.get_data_path(), "fonts/ttf/cmr10.ttf"))
    font.set_size(1000, 72)
    return font.load_char(ord(glyph), LoadFlags.NO_HINTING).linearHoriAdvance / 2**16 / 1000


def measure_text(code, font_size):
    text = re.sub(r"\\pm ?|\$-\$", "+", code)
    text = re.sub(r"\\(text[a-z]+\{\}|eta|[_$#{}])", "0", text).replace("--", "0")
    text = re.sub(r"\\(hphantom|textbf)|[\\${}]", "", text)
    return font_size * WIDTH_FACTORS[font_size] * sum(map(measure_glyph, text))


@cache
def measure_cell(code, font_size):
    """Return the number of columns that a cell spans, and its width in points."""
    span = 1
    if match := re.fullmatch(r"\\multicolumn\{(\d+)\}\{c\}\{(.*)\}", code):
        span, code = int(match[1]), match[2]
    text, _, subscript = code.partition("$_{")
    weight_factor = BOLD_FACTOR if r"\textbf{" in text else 1
    text_width = max(measure_text(line, font_size) for line in text.split("\v"))
    return span, weight_factor * text_width + measure_text(subscript, 6)


def split_rows(panel):
    """Return the cells of each row. The lines of a wrapped cell are separated by vertical tabs."""
    panel = MULTILINE_CELL.sub(lambda match: match[1].replace("\\\\", "\v"), panel)
    return [line.removesuffix(r" \\").split(" & ") for line in panel.split("\n") if line.endswith(r" \\")]


def measure_panel_width(panel, font_size, padding):
    cells = []
    for row in split_rows(panel):
        first_column = 0
        for code in row:
            span, width = measure_cell(code, font_size)
            cells.append((span, first_column, width + 2 * padding))
            first_column += span
    column_widths = [0] * first_column
    # As in TeX, a spanning cell widens the last of its columns.
    for span, start, width in sorted(cells):
        column_widths[start + span - 1] += max(width - sum(column_widths[start : start + span]), 0)
    return sum(column_widths)


def test_large_tables_fit_page_without_scaling_or_losing_scores(large_tables):
    for name, latex in large_tables.items():
        assert "resizebox" not in latex
        assert re.findall(r"\\label\{(.*?)\}", latex) == [f"tab:{name.replace('_', '-')}"]
        for table_float in latex.split(r"\begin{table}")[1:]:
            font_size, line_height = re.search(r"\\fontsize\{(\d+)\}\{(.*?)\}", table_float).groups()
            padding = float(re.search(r"\\tabcolsep\}\{(.*?)pt", table_float)[1])
            panels = PANEL.findall(table_float)
            rows = [row for panel in panels for row in split_rows(panel)]
            line_count = sum(max(cell.count("\v") + 1 for cell in row) for row in rows)

            assert int(font_size) >= 8
            assert max(measure_panel_width(panel, int(font_size), padding) for panel in panels) <= TEXT_WIDTH
            assert line_count * float(line_height) <= 0.85 * TEXT_HEIGHT

    # Each method and zero-shot have two metrics on each dataset and in the mean. The paper's row has no deviation.
    stds = re.findall(r"(?<!hphantom\{)\$_\{\\pm", large_tables["benchmark_1"])
    assert len(stds) == (len(METHODS) + 1) * (len(DATASETS) + 1) * 2


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="requires pdflatex with booktabs")
def test_large_tables_compile_without_overflow(large_tables, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{5.5in}\setlength{\textheight}{9in}"
    document = "\n".join([preamble, r"\begin{document}", *large_tables.values(), r"\end{document}"])
    (tmp_path / "paper.tex").write_text(document)

    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "-draftmode", "paper.tex"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        errors="replace",
    )

    assert process.returncode == 0, process.stdout
    assert re.findall(r"Overfull.*|Float too large.*", process.stdout) == []
