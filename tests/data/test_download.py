"""The downloader and `ltta data`, against an HTTP server on the loopback interface."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ltta.data.download import download_and_extract
from ltta.data.factory import is_dataset_available, load_dataset
from ltta.data.registry import DownloadSpec, list_dataset_sources, load_custom_dataset_registry, load_dataset_registry
from ltta.errors import UserError

from helpers.files import write_image_dataset


class RangeRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path not in server.files:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        offset = 0
        if server.supports_ranges and "Range" in self.headers:
            offset = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        server.response_offsets.append(offset)

        body = server.files[self.path][offset:]
        self.send_response(HTTPStatus.PARTIAL_CONTENT if offset else HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.truncate_after_bytes])

    def log_message(self, *_):
        pass


class FileServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RangeRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.supports_ranges = True
        self.truncate_after_bytes = None
        self.response_offsets = []

    def add_file(self, name, content):
        """Serve `content`, and return its URL."""
        self.files[f"/{name}"] = content
        return f"{self.url}/{name}"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer() as file_server:
        threading.Thread(target=file_server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield file_server
        file_server.shutdown()


@pytest.fixture
def serve_caltech101(server, monkeypatch):
    """Replace the registry's Caltech101 with a two-image version in the same archive layout, served by `server`."""
    spec = load_dataset_registry()["caltech101"]
    inner_archive = make_tar_archive({f"{spec.images}/a/1.jpg": b"", f"{spec.images}/b/1.jpg": b""})
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr(spec.downloads[0].inner_archive, inner_archive)
    rows = [["a/1.jpg", 0, "a"], ["b/1.jpg", 1, "b"]]
    split_file = json.dumps({"train": rows, "val": rows, "test": rows})
    urls = [
        server.add_file("images.zip", archive.getvalue()),
        server.add_file("split.json", split_file.encode()),
        server.add_file("descriptions.json", b'{"a": ["x"], "b": ["y"]}'),
    ]
    downloads = [
        download.model_copy(update={"url": url, "checksum": None})
        for download, url in zip(spec.downloads, urls, strict=True)
    ]
    tiny_spec = spec.model_copy(update={"downloads": downloads, "num_classes": 2, "num_test_images": 2})
    monkeypatch.setitem(load_dataset_registry(), "caltech101", tiny_spec)


def make_tar_archive(contents_by_name):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar_file:
        for name, content in contents_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar_file.addfile(member, io.BytesIO(content))
    return archive.getvalue()


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_resumes_after_truncated_response(supports_ranges, server, tmp_path):
    content = bytes(range(256)) * 2000
    checksum = f"md5:{hashlib.md5(content).hexdigest()}"
    download = DownloadSpec(url=server.add_file("split", content), save_as="split", checksum=checksum)
    server.supports_ranges = supports_ranges
    server.truncate_after_bytes = 200_000
    with pytest.raises(UserError, match="again to resume"):
        download_and_extract(download, tmp_path)
    assert not (tmp_path / "split").exists()

    server.truncate_after_bytes = None
    download_and_extract(download, tmp_path)

    assert (tmp_path / "split").read_bytes() == content
    assert (server.response_offsets[-1] > 0) == supports_ranges


@pytest.mark.parametrize(("file_name", "expected_message"), [("split", "checksum"), ("missing", "HTTP 404")])
def test_download_creates_no_file_after_checksum_or_http_error(file_name, expected_message, server, tmp_path):
    server.add_file("split", b"content")
    download = DownloadSpec(url=f"{server.url}/{file_name}", save_as="split", checksum="md5:0")

    with pytest.raises(UserError, match=expected_message):
        download_and_extract(download, tmp_path)

    assert not (tmp_path / "split").exists()


def test_download_rejects_archive_member_outside_dataset_directory(server, tmp_path):
    url = server.add_file("images.tar.gz", make_tar_archive({"images/a": b"", "../../../escaped": b""}))

    with pytest.raises(UserError, match="Cannot extract"):
        download_and_extract(DownloadSpec(url=url, unpack={"images": "images"}), tmp_path / "dataset")

    assert not (tmp_path / "escaped").exists()
    assert not (tmp_path / "dataset/images").exists()


def test_download_rejects_archive_above_size_limit(server, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.data.download.MAX_EXTRACTED_BYTES", 1000)
    url = server.add_file("images.tar.gz", make_tar_archive({"images/a": bytes(2000)}))

    with pytest.raises(UserError, match="more than"):
        download_and_extract(DownloadSpec(url=url, unpack={"images": "images"}), tmp_path)


@pytest.mark.usefixtures("serve_caltech101")
def test_data_command_downloads_each_file_once(server, run_cli):
    for _ in range(2):
        exit_code, output = run_cli("data", "--download", "caltech101")

        assert exit_code == 0
        assert "ready" in output
    assert len(server.response_offsets) == 3


@pytest.mark.usefixtures("serve_caltech101")
def test_data_command_reports_missing_image(run_cli, tmp_path):
    run_cli("data", "--download", "caltech101")
    (tmp_path / "data/caltech-101/101_ObjectCategories/b/1.jpg").unlink()

    exit_code, output = run_cli("data", "caltech101")

    assert exit_code == 1
    assert "1 of the listed images are missing" in output


def test_data_command_lists_every_dataset(run_cli):
    exit_code, output = run_cli("data")

    assert exit_code == 0
    assert output.count("absent") == len(list_dataset_sources())


@pytest.mark.parametrize("name", list_dataset_sources())
def test_data_command_prints_setup_instructions(name, run_cli):
    spec = list_dataset_sources()[name]

    exit_code, output = run_cli("data", name)

    assert exit_code == 1
    for download in spec.downloads:
        assert download.url in output
    if spec.manual_instructions:
        assert spec.manual_instructions.format(directory=f"data/{spec.directory}") in output


def test_data_command_downloads_grocery_as_custom_dataset(server, run_cli, tmp_path, monkeypatch):
    source = load_custom_dataset_registry()["grocery"]
    (download,) = source.downloads
    archive = make_tar_archive({f"{download.archive_root}/{path}/Variety/1.jpg": b"" for path in download.unpack})
    served_download = download.model_copy(update={"url": server.add_file("grocery.tar.gz", archive)})
    tiny_source = source.model_copy(update={"downloads": [served_download], "num_test_images": 43})
    monkeypatch.setitem(load_custom_dataset_registry(), "grocery", tiny_source)

    exit_code, output = run_cli("data", "--download", "grocery")

    assert exit_code == 0, output
    dataset = load_dataset("grocery", tmp_path / "data")
    assert dataset.is_custom
    assert dataset.class_names[20:22] == ["oat milk", "oatghurt"]


def test_failed_download_does_not_make_custom_dataset_available(tmp_path):
    (tmp_path / "textures/.downloads").mkdir(parents=True)

    assert not is_dataset_available("textures", tmp_path)


def test_own_directory_takes_precedence_over_downloadable_custom_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image_dataset(tmp_path / "textures")

    assert is_dataset_available("textures", tmp_path / "data")
    assert load_dataset("textures", tmp_path / "data").class_names == ["cat", "dog", "red_fox"]
