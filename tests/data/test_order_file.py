import openpyxl
import pytest

from ltta.data.dataset import ImageDataset
from ltta.data.order_file import read_order_file
from ltta.errors import UserError


@pytest.fixture
def dataset(tmp_path):
    root = tmp_path / "photos"
    root.mkdir()
    paths = [root / name for name in ("a.png", "b.png", "c, d.png")]
    for path in [*paths, root / "other_split.png"]:
        path.touch()
    return ImageDataset(name="photos", class_names=["cat", "dog"], paths=paths, labels=[0, 1, 1], root=root)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("order.txt", "c, d.png\n\na.png\nc, d.png\n"),
        ("order.txt", "photos/c, d.png\r\nphotos\\a.png\r\nROOT/../photos/c, d.png"),
        ("order.csv", 'path\n"c, d.png"\na.png\n"c, d.png"'),
        ("order.csv", "time;File name\n9;c, d.png\n1;a.png\n5;c, d.png"),
        ("order.json", '["c, d.png", "a.png", "c, d.png"]'),
        ("order.jsonl", '{"path": "c, d.png"}\n{"path": "a.png"}\n{"path": "c, d.png"}'),
    ],
)
def test_read_order_file_keeps_order_and_repetitions(file_name, content, dataset, tmp_path):
    (tmp_path / file_name).write_text(content.replace("ROOT", str(dataset.root)))

    assert read_order_file(tmp_path / file_name, dataset).tolist() == [2, 0, 2]


def test_read_order_file_reads_workbook(dataset, tmp_path):
    workbook = openpyxl.Workbook()
    for cell in ("Image", "b.png", "a.png"):
        workbook.active.append([cell])
    workbook.save(tmp_path / "order.xlsx")

    assert read_order_file(tmp_path / "order.xlsx", dataset).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("path\n", "lists no images"),
        ("a.png\nmissing.png", r"line 2: 'missing\.png' is not an image"),
        ("other_split.png", r"line 1: 'other_split\.png' is not an image of this split"),
        ("path,time\n,1", "line 2: '' is not an image"),
        ('[["a.png", "b.png"], ["a.png", "b.png"]]', "item 1: expected one path"),
    ],
)
def test_read_order_file_rejects_invalid_content(content, expected_message, dataset, tmp_path):
    (tmp_path / "order.txt").write_text(content)

    with pytest.raises(UserError, match=expected_message):
        read_order_file(tmp_path / "order.txt", dataset)
