"""The slow half of a review: the method, and the state file that stores it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ltta.data.class_names import NONE_LABEL
from ltta.labelling.audit_record import AuditRecord
from ltta.labelling.corrections import CorrectionLog
from ltta.labelling.job import DirectoryLabellingJob
from ltta.labelling.label import Label
from ltta.labelling.predictor import SupportsLabelledExamples
from ltta.labelling.session import LabellingSession
from ltta.labelling.state import save_label_state
from ltta.reviewing.snapshot import ImageIndex, Predictions

logger = logging.getLogger(__name__)

# The prediction for a file that has become unreadable during the review, and is not in the embedding cache.
_UNREADABLE_LABEL = Label(name=NONE_LABEL, confidence=0.0, runners_up=(), zero_shot=NONE_LABEL)


class Relabeller:
    """Predicts the labels of a fixed set of files from changing corrections. It is not thread-safe.

    Args:
        session: The session of the state. The constructor labels the files that it has no label for.
        paths: The image files.
        state_path: The state file, whose lock the caller holds.

    Attributes:
        session: The session.
        images: The readable files.

    Raises:
        UserError: If no file is readable.
    """

    def __init__(self, session: LabellingSession, paths: Sequence[Path], state_path: Path) -> None:
        self.session = session
        self._state_path = state_path
        self._job = DirectoryLabellingJob(session, paths)
        self._job.label_images(online=False, relabel=False)
        self._job.check_any_image_readable()
        if self._job.skip_reasons:
            logger.warning("Unreadable images, which are not shown: %d.", len(self._job.skip_reasons))
        known_digests = list(session.predicted_labels)
        self.images = ImageIndex(self._job.images, known_digests[len(known_digests) - session.new_image_count :])

    def warm_up(self) -> None:
        """Make a method that learns from corrections do its deferred work now, instead of on the first correction."""
        predictor, source = self.session.prepare(self.images.records[:1])
        if isinstance(predictor.method, SupportsLabelledExamples):
            self.session.predict(predictor, source, online=False, learn=False)

    def get_predictions(self) -> Predictions:
        """Return the latest prediction for each of `images`."""
        labels = [self.session.predicted_labels.get(digest) or _UNREADABLE_LABEL for digest in self.images.digests]
        return Predictions.from_labels(labels, self.session.config.label_names)

    def set_corrections(self, corrections: CorrectionLog) -> None:
        """Replace the session's corrections with a copy of `corrections`, which the next `relabel` learns."""
        self.session.corrections = replace(corrections.copy(), learned_labels=self.session.corrections.learned_labels)

    def relabel(self) -> None:
        """Learn the corrections, and predict again if they or the classes have changed."""
        with self.session.roll_back_on_error():
            self._job.learn_corrections(example_images=())
        self._job.label_images(online=False, relabel=False)

    def save(self, audit: AuditRecord | None) -> None:
        """Write the state file. Its journal stays, because it may have received newer edits."""
        self.session.audit = audit
        save_label_state(self._state_path, self.session.export_state(), keep_journal=True)
