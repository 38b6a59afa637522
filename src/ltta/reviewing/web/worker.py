"""Relabelling and saving in a background thread, so that no request waits for them."""

import logging
import threading
from typing import Self

from ltta.errors import UserError, format_out_of_memory_error, is_out_of_memory_error
from ltta.reviewing.review import Review

logger = logging.getLogger(__name__)

# Writing the state file delays the next relabelling, so it waits for this long a pause between edits.
_SAVE_DELAY_SECONDS = 5.0


class RelabelWorker:
    """A context manager whose thread relabels after each `notify`. Edits that arrive meanwhile share the next pass.

    Attributes:
        error: The message of the latest pass if it failed. The pass is then retried after each pause.
    """

    def __init__(self, review: Review) -> None:
        self.error: str | None = None
        self._review = review
        self._wake_event = threading.Event()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run, name="relabel", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._review.needs_relabel:
            logger.info("Updating the labels before stopping. The corrections are already saved.")
        self._is_stopping = True
        self._wake_event.set()
        self._thread.join()

    def notify(self) -> None:
        """Signal that the review has been edited."""
        self._wake_event.set()

    def _run(self) -> None:
        while not self._is_stopping:
            is_idle = not self._wake_event.wait(_SAVE_DELAY_SECONDS)
            self._wake_event.clear()
            try:
                self._review.relabel()
                if is_idle:
                    self._review.save()
                    self.error = None
            except Exception as error:
                self._record_error(error)

    def _record_error(self, error: Exception) -> None:
        is_expected = isinstance(error, UserError | OSError) or is_out_of_memory_error(error)
        message = format_out_of_memory_error(error) if is_out_of_memory_error(error) else str(error) or repr(error)
        if message != self.error:
            logger.error("Updating the labels failed: %s", message, exc_info=None if is_expected else error)
        self.error = message
