"""Decoding text files."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ltta.errors import UserError
from ltta.utils.text import MAX_FILE_BYTES, read_text_file

from helpers.tables import capture_log


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    name=st.text(st.characters(exclude_categories=["C"])), encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
@example(name="°C", encoding="utf-8")
@example(name="a\n" * 200_000 + "é", encoding="utf-8")
def test_unicode_is_decoded_exactly_and_silently(name, encoding, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "names.txt"
    path.write_bytes(f"cat\n{name}\n".encode(encoding))

    with capture_log() as messages:
        assert read_text_file(path) == f"cat\n{name}\n"
    assert messages == []


@pytest.mark.parametrize(
    ("text", "encoding", "logged_name"),
    [
        ("class\nchêne\nhêtre\n", "cp1252", "Windows-1252"),
        ("piña\nmanzana\nplátano\n", "cp1252", "Windows-1252"),
        ("class\nяблоко\nбанан\n", "cp1251", "Windows-1251"),
        ("class\nsmrk\nbříza\n", "cp1250", "Windows-1250"),
        ("class\n苹果\n香蕉\n", "gbk", "gb18030"),
        ("class\nりんご\nバナナ\n", "cp932", "cp932"),
    ],
)
def test_windows_code_page_is_decoded_and_logged(text, encoding, logged_name, tmp_path):
    path = tmp_path / "classes.csv"
    path.write_bytes(text.encode(encoding))

    with capture_log() as messages:
        assert read_text_file(path) == text
    (message,) = messages
    assert f"decoded as {logged_name}: line" in message


def test_read_text_file_rejects_binary_missing_and_oversized_files(tmp_path):
    path = tmp_path / "classes.csv"
    with pytest.raises(UserError, match="Cannot read"):
        read_text_file(path)

    path.write_bytes(bytes(range(256)))
    with pytest.raises(UserError, match="not a readable text file"):
        read_text_file(path)

    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="larger than 200 MB"):
        read_text_file(path)
