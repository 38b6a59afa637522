import logging
from contextvars import Context

import pytest

from ltta.utils.logging import configure_logging, create_progress_bar, show_progress_bars


def is_progress_bar_shown(enabled):
    with show_progress_bars(enabled), create_progress_bar("Encoding", total=1) as progress_bar:
        return not progress_bar.disable


@pytest.mark.parametrize(
    ("is_terminal", "enabled", "expected"),
    [(False, None, False), (True, None, True), (False, True, True), (True, False, False)],
)
def test_progress_bars_default_to_terminal_only(is_terminal, enabled, expected, monkeypatch):
    monkeypatch.setattr("ltta.utils.logging._is_terminal", lambda: is_terminal)

    assert Context().run(is_progress_bar_shown, enabled) == expected


def test_entry_points_show_progress_bars_in_log_files(monkeypatch):
    monkeypatch.setattr("ltta.utils.logging._is_terminal", lambda: False)
    context = Context()

    with monkeypatch.context() as patch:
        patch.setattr("logging.getLogger", logging.Logger)
        context.run(configure_logging)

    assert context.run(is_progress_bar_shown, None)
