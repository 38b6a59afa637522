"""The `ltta review` command."""

import argparse
import threading
import webbrowser

from ltta.cli.label_state import format_state_command, get_model_options
from ltta.errors import SignalInterrupt
from ltta.reviewing.review import Review
from ltta.reviewing.web.server import ReviewServer, bind_loopback_socket


def run_command(args: argparse.Namespace) -> None:
    """Serve the review of a directory until the process is interrupted."""
    with (
        bind_loopback_socket(args.port) as server_socket,
        Review(args.image_directory, args.state, unsure=args.unsure, **get_model_options(args)) as review,
    ):
        server = ReviewServer(review, server_socket)
        print(f"Images: {len(review.snapshot.images):,}. Classes: {len(review.classes):,}.")
        print(f"Review them at {server.url}\nEach correction is saved at once. Press Ctrl-C to stop.", flush=True)
        if args.browser:
            # Opening a text-mode browser blocks until it exits.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        try:
            server.run()
        except SignalInterrupt as interrupt:
            label_command = format_state_command("label", args)
            interrupt.add_note(f"Your corrections are saved. To update the label table: {label_command}")
            raise
