"""Reading tables with named columns, and resolving the paths in them."""

import io
import os
import sys

import pytest

from ltta.errors import UserError
from ltta.labelling.table_reader import read_label_table
from ltta.utils.csv_io import write_csv
from ltta.utils.path_resolver import PathResolver
from ltta.utils.table_formats import load_document
from ltta.utils.tables import MissingColumnsError, Row, read_table
from ltta.utils.text import MAX_FILE_BYTES

from helpers.tables import write_workbook

COLUMNS = {"path": ("path", "file name"), "label": ("label",)}


def read_samples(path):
    table = read_table(path, COLUMNS, required=COLUMNS)
    return [(table.get_cell(row, "path"), table.get_cell(row, "label")) for row in table.rows]


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("labels.csv", 'path,label\n"a.png" , "cat"\npath,label\nb.png,007'),
        ("labels.csv", 'note;File-Name;LABEL\n"x,""y";a.png;cat\u200b\n;b.png;007'),
        ("labels.txt", "```csv\npath,label\na.png,cat\nb.png,007\n```"),
        ("labels.jsonl", '{"path": "a.png", "label": "cat"}\r{"path": "b.png", "label": "007"}'),
        ("labels.tsv", "Exported\t2026\tby me\n\npath\tlabel\na.png\tcat\nb.png\t007"),
        ("labels.json", '[{"path": "a.png", "label": "cat"}, {"label": "007", "path": "b.png", "note": [1]}]'),
        ("labels.json", '{"images": [["path", "label"], ["a.png", "cat"], ["b.png", "007"]]}'),
        ("labels.jsonl", '{"path": "a.png", "label": "cat"}\r\n\r\n{"path": "b.png", "label": "007"}\r\n'),
    ],
)
def test_read_table_reads_text_formats(file_name, text, tmp_path):
    path = tmp_path / file_name
    path.write_text(text)

    assert read_samples(path) == [("a.png", "cat"), ("b.png", "007")]


def test_read_table_keeps_all_columns_and_line_numbers(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text('Title\npath,Checked by,label\n\na.png,"Ann\nand Bo",cat\nb.png,,dog,blurred\n')

    table = read_table(path, COLUMNS, required=COLUMNS)

    assert table.header == ["path", "Checked by", "label", ""]
    assert table.rows == [Row(4, ["a.png", "Ann\nand Bo", "cat", ""]), Row(6, ["b.png", "", "dog", "blurred"])]
    assert table.format_location(table.rows[1]) == f"{path}, line 6"


def test_read_table_selects_the_sheet_with_the_header(tmp_path):
    rows = [["path", "label"], [], ["a.png", 7]]
    path = write_workbook(tmp_path / "labels.xlsx", {"Notes": [["checked"]], "Labels": rows})

    table = read_table(path, COLUMNS, required=COLUMNS)
    assert table.rows == [Row(3, ["a.png", "7"])]

    write_workbook(path, {"Old": rows, "New": rows})
    with pytest.raises(UserError, match=r"sheets \['Old', 'New'\]"):
        read_samples(path)


@pytest.mark.parametrize(
    ("file_name", "text", "expected_message"),
    [
        ("labels.csv", 'path,label,note\na.png,cat,"open\nb.png,dog,\n', "line 2: a quote"),
        ("labels.csv", "path,label,Label\na.png,cat,dog", "line 1: two columns are named 'label'"),
        ("labels.csv", "a.png,cat,0.9\npath,label,score\nz.png,dog,0.8", "line 1: this row is above the header"),
        ("labels.jsonl", '{"path": "a.png", "label": "cat"}\n{"path": \n', "line 3: invalid JSON"),
        ("labels.json", '[{"path": "a.png", "label": "cat"}, "b.png"]', "item 2: expected a JSON object"),
        ("labels.xlsx", "path,label", "not a readable .xlsx file"),
        ("labels.yaml", "path: a.png", ".yaml is not supported"),
    ],
)
def test_read_table_rejects_malformed_file(file_name, text, expected_message, tmp_path):
    path = tmp_path / file_name
    path.write_text(text)

    with pytest.raises(UserError, match=expected_message):
        read_samples(path)


def test_read_table_reports_missing_columns(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("a.png,cat")

    with pytest.raises(MissingColumnsError, match="'path' and 'label'"):
        read_samples(path)


def test_read_table_rejects_sparse_table_with_too_many_cells(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("path,label" + "," * 100_000 + "\na,b" * 1000)

    with pytest.raises(UserError, match="spans more than"):
        read_samples(path)


@pytest.mark.parametrize("label", ["=1+1", "'=1+1", "-1", "'-1", "'tis", "---"])
def test_read_table_inverts_formula_escaping(label, tmp_path):
    path = tmp_path / "labels.csv"
    write_csv(path, ["path", "label"], [["a.png", label]], encoding="utf-8-sig")

    assert read_samples(path) == [("a.png", label)]


@pytest.mark.skipif(sys.platform != "linux", reason="Other file systems reject some of these names.")
@pytest.mark.parametrize("file_name", [" a.png", "-a.png", "a\\b.png", os.fsdecode(b"caf\xe9.png")], ids=ascii)
def test_resolver_finds_file_that_write_csv_listed(file_name, tmp_path):
    (tmp_path / file_name).touch()
    write_csv(tmp_path / "labels.csv", ["path", "label"], [[file_name, "cat"]])
    ((listed_path, _),) = read_samples(tmp_path / "labels.csv")

    assert PathResolver().resolve(listed_path, [tmp_path]) == tmp_path / file_name


def test_resolver_ignores_normal_form_and_separator(tmp_path):
    path = tmp_path / "che\u0302ne" / "été.png"
    path.parent.mkdir()
    path.touch()
    resolver = PathResolver()

    assert resolver.resolve("chêne\\e\u0301te\u0301.png", [tmp_path / "missing", tmp_path]).samefile(path)
    assert resolver.resolve("chêne/hiver.png", [tmp_path]) is None


@pytest.mark.parametrize(
    ("prefix", "item", "item_count", "expected_message"),
    [
        ("path,label\n", "a,b\n", 5_000_000, "more than 5,000,000 rows"),
        ("[", "{},", 5_000_001, "more than 5,000,000 rows"),
        ("path,label\n", ",", 50_000_000, "more than 50,000,000 cells"),
    ],
)
def test_text_past_limit_is_rejected_before_parsing(prefix, item, item_count, expected_message, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.utils.table_formats.read_text_file", lambda *_: prefix + item * item_count)

    with pytest.raises(UserError, match=expected_message):
        load_document(tmp_path / "table.csv")


@pytest.mark.parametrize(
    ("file_name", "text"), [("a.txt", "a\rb\rc\r"), ("a.json", '["a", "b", "c"]'), ("a.jsonl", '"a"\n"b"\n"c"\n')]
)
def test_row_limit_is_inclusive(file_name, text, tmp_path):
    path = tmp_path / file_name
    path.write_text(text)

    load_document(path, max_row_count=3)
    with pytest.raises(UserError, match="more than 2 rows"):
        load_document(path, max_row_count=2)


def test_label_table_may_exceed_size_limit_of_other_tables(tmp_path, monkeypatch):
    path = tmp_path / "labels.csv"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    monkeypatch.setattr("pathlib.Path.open", lambda *_: io.BytesIO(b"path,label,suggested\na.png,cat,cat\n"))

    assert len(read_label_table(path).records) == 1
    with pytest.raises(UserError, match="larger than 200 MB"):
        read_samples(path)
