"""Parsing the value of `--classes`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltta.errors import UserError
from ltta.labelling.class_names import parse_classes

from helpers.tables import capture_log, write_workbook


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        pytest.param("classes.txt", "cat\nRed Fox\ncafé\n", id="list"),
        pytest.param("classes.txt", "\n cat \r\n\r\nRed Fox\r\ncafé", id="whitespace"),
        pytest.param("classes.txt", "# mine\nAnimals:\ncat\nRed Fox\ncafé", id="comment_and_title"),
        pytest.param("classes.txt", "cat, Red Fox, café", id="single_line"),
        pytest.param("classes.csv", "Name\ncat\nRed Fox\ncafé", id="header"),
        pytest.param("classes.csv", 'My animals;\n;\nCLASS;\ncat;\n"Red Fox";\ncafé;\n;', id="empty_cells"),
        pytest.param("classes.csv", "id,label\n1,cat\n2,Red Fox\n3,café", id="id_column"),
        pytest.param("classes.tsv", "Survey\nClass name\tDescription\ncat\t\nRed Fox\t\ncafé", id="tsv_with_title"),
        pytest.param("classes.txt", "class\ncat\nRed Fox\ncafé", id="list_with_header"),
        pytest.param("classes.txt", "My animals\n\nclass\ncat\nRed Fox\ncafé", id="list_with_title_and_header"),
        pytest.param("classes.txt", "Pets:\ncat\nOthers:\nRed Fox\ncafé", id="headings"),
        pytest.param("classes.txt", "- cat\n- Red Fox\n- café", id="bullets"),
        pytest.param("classes.txt", "1. cat\r2. Red Fox\r3. café", id="numbered"),
        pytest.param(
            "classes.md", "| name | note |\n|---|---|\n| cat | a |\n| Red Fox | b |\n| café | c |", id="markdown"
        ),
        pytest.param("classes.csv", "Common name\ncat\nRed Fox\ncafé", id="header_phrase"),
        pytest.param("classes.csv", "class,name\n0,cat\n1,Red Fox\n2,café", id="ids_in_class_column"),
        pytest.param("classes.csv", "class,name\n#N/A,cat\n1,Red Fox\n2,café", id="error_in_id_column"),
        pytest.param("classes.csv", "sep=;\n#;name\n1;cat\n2;Red Fox\n3;café", id="excel_delimiter_line"),
        pytest.param("classes.json", '["cat", "Red Fox", "café"]', id="json_line"),
        pytest.param("classes.json", '[\n "cat",\n "Red Fox",\n "café"\n]', id="json_indented"),
        pytest.param("classes.txt", '["cat", "Red Fox", "café"]', id="json_in_text_file"),
        pytest.param("classes.json", '{"classes": ["cat", "Red Fox", "café"]}', id="json_named_list"),
        pytest.param("classes.json", '{"0": "cat", "1": "Red Fox", "2": "café"}', id="json_index_to_name"),
        pytest.param("classes.json", '{"cat": 0, "Red Fox": 1, "café": 2}', id="json_name_to_index"),
        pytest.param("classes.jsonl", '{"name": "cat"}\n{"name": "Red Fox"}\n{"name": "café"}', id="json_lines"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_parse_classes_accepts_common_file_layouts(file_name, text, encoding, tmp_path):
    path = tmp_path / file_name
    path.write_bytes(text.encode(encoding))

    assert parse_classes([str(path)]) == {"cat": "", "Red Fox": "", "café": ""}


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("classes.csv", 'class;description\nowl;"round, brown"\nant;'),
        ("classes.json", '{"owl": "round, brown", "ant": ""}'),
        ("classes.json", '{"owl": ["round, brown"], "ant": null}'),
        ("classes.json", '[{"id": 0, "name": "owl", "description": "round, brown"}, {"id": 1, "name": "ant"}]'),
    ],
)
def test_parse_classes_reads_descriptions(file_name, text, tmp_path):
    path = tmp_path / file_name
    path.write_text(text)

    assert parse_classes([str(path)]) == {"owl": "round, brown", "ant": ""}


def test_parse_classes_keeps_commas_in_plain_list(tmp_path):
    path = tmp_path / "classes.txt"
    path.write_text("tench, Tinca tinca\nowl\nant")

    assert list(parse_classes([str(path)])) == ["tench, Tinca tinca", "owl", "ant"]


@pytest.mark.parametrize("arguments", [["owl", "sea lion"], ["owl,", "sea lion"], ["owl, sea lion"]])
def test_parse_classes_splits_arguments(arguments):
    assert list(parse_classes(arguments)) == ["owl", "sea lion"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("cat\nCat", "line 2: .* same class"),
        ("class\ncat", "1 classes"),
        ("", "0 classes"),
        ("class,name", "0 classes"),
        ("cat,furry\ndog,loyal", "line 1: .* Add a header"),
        ("cat\nlabel\ndog", "line 2: 'label' may be a header or a class name"),
        ("Bird species\ncrow\nowl", "line 1: 'Bird species' may be a header"),
        ('cat\n"dog\nfox\nowl', "line 2: a quote"),
        ('cat\n"dog\nfox"\nowl', "line 2: .* spans several lines"),
        ("class,description\nowl,round, brown\nant,", "line 2: the row has more cells"),
        ("class,description\nowl,round\n,small", "line 3: a class name must have"),
        ("['cat', 'dog']", "line 1: invalid JSON"),
        ('{"owl": "round", "owl": "brown"}', "'owl' occurs twice"),
        ('{"Mammals": ["fox", "deer"], "Birds": ["crow"]}', "key 'Mammals': expected a description"),
        ('[{"animal": "fox"}, {"animal": "deer"}]', "no key 'class' or 'name'"),
    ],
)
def test_parse_classes_rejects_invalid_file(text, expected_message, tmp_path):
    path = tmp_path / "classes.csv"
    path.write_text(text)

    with pytest.raises(UserError, match=expected_message):
        parse_classes([str(path)])


def test_parse_classes_rejects_missing_file(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        parse_classes([str(tmp_path / "classes.txt")])


@pytest.mark.parametrize("file_name", ["events.txt", "events.csv"])
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_parse_classes_keeps_header_word_among_names(file_name, separator, tmp_path):
    class_names = ["party", "wedding", "concert", "class", "meeting", "lecture"]
    path = tmp_path / file_name
    path.write_text(separator.join(class_names))

    assert list(parse_classes([str(path)])) == class_names


def test_parse_classes_requires_header_above_first_name_that_resembles_one(tmp_path):
    path = tmp_path / "classes.txt"
    path.write_text("label\nbottle\ncap")
    with pytest.raises(UserError, match="line 1: 'label' may be a header or a class name"):
        parse_classes([str(path)])

    path.write_text("class\nlabel\nbottle\ncap")
    assert list(parse_classes([str(path)])) == ["label", "bottle", "cap"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    lines=st.lists(
        st.sampled_from(["class", "label", "name", "fox", "sea lion", "Birds:", "#1", "owl, barn", "name, tag", ""]),
        unique=True,
    ),
    file_name=st.sampled_from(["classes.txt", "classes.csv"]),
)
def test_every_line_is_read_logged_or_rejected(lines, file_name, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / file_name
    path.write_text("\n".join(["ant", *lines, "bee"]))

    with capture_log() as messages:
        try:
            class_names = parse_classes([str(path)])
        except UserError:
            return

    for line in filter(None, ["ant", *lines, "bee"]):
        assert line in class_names or any(
            f"skipped the {role} {line!r}" in message
            for message in messages
            for role in ("header", "title", "heading", "comment")
        )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["owl"], [None], [747]], {"owl": "", "747": ""}),
        ([["Survey"], [], [None, "Class"], [None, "owl"], [None, "ant"]], {"owl": "", "ant": ""}),
        ([["class", "description"], ["owl", "round, brown"], ["ant"]], {"owl": "round, brown", "ant": ""}),
    ],
)
def test_parse_classes_reads_workbook(rows, expected, tmp_path):
    path = write_workbook(tmp_path / "classes.xlsx", {"Classes": rows, "Empty": []})

    assert parse_classes([str(path)]) == expected


@pytest.mark.parametrize("arguments", [["list.txt", "other"], ["list.txt,other"]])
def test_parse_classes_combines_file_and_names(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"list\.txt does not exist"):
        parse_classes(arguments)

    (tmp_path / "list.txt").write_text("cat\ndog")
    assert list(parse_classes(arguments)) == ["cat", "dog", "other"]


def test_parse_classes_accepts_argument_longer_than_a_path():
    class_names = [f"St. Bernard {index}" for index in range(1000)]

    assert list(parse_classes([",".join(class_names)])) == class_names
