import threading

import pytest

from ltta import Review
from ltta.reviewing.web.server import ReviewServer, bind_loopback_socket

from helpers.files import write_image_dataset


@pytest.fixture
def run_label_command(run_cli, tmp_path):
    """A function that labels `photos` with `photos.state`, and returns the output."""

    def run(*arguments, expected_exit_code=0):
        exit_code, output = run_cli("label", "photos", "--state", "photos.state", "--no-gallery", *arguments)
        assert exit_code == expected_exit_code, output
        return output

    return run


@pytest.fixture
def labelled_directory(run_label_command, tiny_backbone, tmp_path):
    """The directory `photos` with 24 images, which `photos.state` has labels for."""
    directory = write_image_dataset(tmp_path / "photos")
    run_label_command("--classes", "cat,dog,red fox", "--backbone", tiny_backbone)
    return directory


@pytest.fixture
def open_review(labelled_directory, tmp_path):
    """A function that opens a review, which is closed after the test."""
    reviews = []

    def open_review(**options):
        reviews.append(Review(labelled_directory, tmp_path / "photos.state", **options))
        return reviews[-1]

    yield open_review
    for review in reviews:
        review.close()


@pytest.fixture
def review(open_review):
    return open_review()


@pytest.fixture
def start_server(open_review):
    """A function that serves a review in a thread, and returns its `ReviewServer`."""
    running_servers = []

    def start(review):
        server_socket = bind_loopback_socket(0)
        server = ReviewServer(review, server_socket)
        thread = threading.Thread(target=server.run)
        thread.start()
        running_servers.append((server, thread, server_socket))
        return server

    yield start
    for server, thread, server_socket in running_servers:
        server.stop()
        thread.join()
        server_socket.close()
