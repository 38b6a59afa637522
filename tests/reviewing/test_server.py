"""The HTTP interface of `ltta review`, and the command's process."""

import io
import os
import re
import signal
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from PIL import Image

from ltta.labelling.journal import get_journal_path
from ltta.labelling.state import load_label_state
from ltta.reviewing.web.server import bind_loopback_socket

from helpers.files import write_image
from helpers.processes import spawn_cli


@pytest.fixture
def client():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def url(start_server, review):
    return start_server(review).url


@pytest.fixture
def server_process(labelled_directory):
    """A running `ltta review`, and its address."""
    process = spawn_cli("review", "photos", "--state", "photos.state", "--no-browser")
    output = ""
    for line in process.stdout:
        output += line
        if match := re.search(r"http://127\.0\.0\.1:\d+/\w+/", line):
            break
    else:
        pytest.fail(output)
    yield process, match[0]
    with process:
        process.kill()


def test_request_without_token_is_forbidden(url, client):
    for path in ("", "main.js", "api/status", "thumbnails/0", "images/0"):
        assert client.get(url + path).status_code == 200
        assert client.get(urljoin(url, f"/{path}")).status_code == 403
        assert client.get(urljoin(url, f"/{'0' * 32}/{path}")).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.test"}, {"Host": "localhost.other.test"}, {"Origin": "http://other.test"}, {"Origin": "null"}],
)
def test_request_from_other_site_is_forbidden(headers, url, client, review):
    response = client.post(f"{url}api/correct", json={"ids": [0], "labels": "dog"}, headers=headers)

    assert response.status_code == 403
    assert review.list_images("corrected") == []


def test_only_unchanged_images_of_review_are_served(url, client, labelled_directory):
    write_image(labelled_directory / "cat/1.png", seed=99)

    assert Image.open(io.BytesIO(client.get(f"{url}images/0").content)).size == (48, 40)
    assert client.get(f"{url}images/1").status_code == 404
    for path in ("images/24", "images/-1", "images/cat/0.png", "..%2Fapp.py"):
        assert client.get(url + path).status_code in (400, 404)


def test_invalid_request_gets_short_message(url, client):
    unknown_class = client.post(f"{url}api/correct", json={"ids": [0], "labels": "cta"})
    missing_field = client.post(f"{url}api/correct", json={"labels": "cat"})

    assert (unknown_class.status_code, missing_field.status_code) == (400, 400)
    assert unknown_class.text.startswith("Unknown class 'cta'.")
    assert missing_field.text == "Invalid body.ids: Field required."


def test_undecodable_file_name_is_listed(open_review, start_server, client, labelled_directory):
    name = os.fsdecode(b"caf\xe9.png")
    write_image(labelled_directory / name, seed=99)

    files = client.get(f"{start_server(open_review()).url}api/files").json()

    assert {name, "cat/0.png"} <= set(files["paths"])


def test_kill_loses_no_acknowledged_edit(server_process, client, open_review, run_label_command):
    process, url = server_process
    assert "Stop it if it is `ltta review`" in run_label_command(expected_exit_code=1)
    client.post(f"{url}api/classes/rename", json={"old_name": "red fox", "new_name": "fox"}).raise_for_status()
    expected = {index: ["cat", "dog", "fox", "(none)"][index % 4] for index in range(12)}
    for index, name in expected.items():
        client.post(f"{url}api/correct", json={"ids": [index], "labels": name}).raise_for_status()
    client.post(f"{url}api/withdraw", json={"ids": [0]}).raise_for_status()
    del expected[0]

    process.kill()
    process.wait()

    assert "Corrections in total: 11." in run_label_command()
    assert not get_journal_path(Path("photos.state")).exists()
    assert {image.id: image.label.name for image in open_review().list_images("corrected")} == expected


def test_interrupt_writes_state(server_process, client):
    process, url = server_process
    client.post(f"{url}api/correct", json={"ids": [0], "labels": "dog"}).raise_for_status()

    process.send_signal(signal.SIGINT)
    output, _ = process.communicate()

    assert process.returncode == 130
    assert "Your corrections are saved" in output
    assert "Traceback" not in output
    assert not get_journal_path(Path("photos.state")).exists()
    assert list(load_label_state(Path("photos.state")).corrections.learned_labels.values()) == ["dog"]


def test_command_reports_missing_state_used_port_and_second_review(run_cli, review):
    def run_failing(*arguments):
        exit_code, output = run_cli("review", "photos", "--no-browser", *arguments)
        assert exit_code == 1
        return output

    assert "create it with: ltta label photos" in run_failing("--state", "other.state")
    assert "Another process is using photos.state" in run_failing("--state", "photos.state")
    with bind_loopback_socket(0) as server_socket:
        port = server_socket.getsockname()[1]
        assert "Choose another --port" in run_failing("--state", "photos.state", "--port", port)
