"""Running the web app on the loopback interface."""

import os
import secrets
import socket

import uvicorn

from ltta.errors import UserError
from ltta.reviewing.review import Review
from ltta.reviewing.web.app import create_app
from ltta.reviewing.web.worker import RelabelWorker

_LOOPBACK_ADDRESS = "127.0.0.1"
_TOKEN_BYTES = 16
_SHUTDOWN_TIMEOUT_SECONDS = 5


def bind_loopback_socket(port: int) -> socket.socket:
    """Return a listening socket on `port`, or on any free port if it is 0.

    Raises:
        UserError: If the port is unavailable.
    """
    try:
        server_socket = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another --port."
        ) from error
    # Connections inherit this option. Without it, a response's body waits 40 ms for the acknowledgement of its header.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return server_socket


class ReviewServer:
    """Serves a review on a listening socket.

    Attributes:
        url: The address of the page. It contains a new random token, which every request needs.
    """

    def __init__(self, review: Review, server_socket: socket.socket) -> None:
        token = secrets.token_hex(_TOKEN_BYTES)
        host, port = server_socket.getsockname()
        self.url = f"http://{host}:{port}/{token}/"
        self._socket = server_socket
        self._worker = RelabelWorker(review)
        config = uvicorn.Config(
            create_app(review, self._worker, token),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` is called, or in the main thread until SIGINT or SIGTERM, which is then raised again."""
        with self._worker:
            self._server.run(sockets=[self._socket])

    def stop(self) -> None:
        """Make `run` return, from another thread."""
        self._server.should_exit = True
