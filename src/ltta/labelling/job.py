"""Incremental labelling of image files."""

from collections.abc import Sequence
from pathlib import Path

from ltta.cache.file_hashes import hash_image_files
from ltta.data.image_io import DECODER_VERSION, ImageReadError, ImageRecord
from ltta.errors import UserError
from ltta.labelling.label import apply_correction
from ltta.labelling.label_table import LabelRow
from ltta.labelling.session import LabellingSession


class DirectoryLabellingJob:
    """Labels image files, and records the predictions in the session so that a later call processes only new images.

    Images are identified by content hash: a renamed file keeps its label, and a modified file is new.

    Args:
        session: Predicts and stores the labels.
        paths: The files to label. Those that cannot be opened are skipped.

    Attributes:
        images: The files, except those found to be unreadable.
        skip_reasons: The reason for each unreadable file.
    """

    def __init__(self, session: LabellingSession, paths: Sequence[Path]) -> None:
        self.session = session
        self.skip_reasons: dict[Path, str] = {}
        self.images = hash_image_files(paths, session.runtime.cache_dir, self._record_read_error)

    def learn_corrections(self, example_images: Sequence[ImageRecord]) -> None:
        """Pass new, changed and withdrawn corrections to the method.

        An image that is not in `images` or `example_images` is read from the embedding cache. If it is not there
        either, it is deferred to a later call.
        """
        session = self.session
        digests = session.corrections.find_unlearned_digests(session.config.label_names)
        if not digests:
            return
        files = {image.digest: image for image in (*example_images, *self.images) if image.digest in digests}
        images = self._select_available(list(files.values()))
        if "pixels" not in session.config.method_settings.needs:
            # The cache key of an image includes a decoder version, which only its content would reveal.
            for version in range(1, DECODER_VERSION + 1):
                missing_digests = sorted(digests - {image.digest for image in images})
                images += self._select_available(
                    [
                        ImageRecord(path=Path(digest), digest=digest, decoder_version=version)
                        for digest in missing_digests
                    ]
                )
        session.learn_corrections(*session.prepare(images))

    def label_images(self, *, online: bool, relabel: bool) -> None:
        """Adapt to the new images and label them, skipping those that cannot be decoded.

        Args:
            online: Whether each new image is labelled using only the preceding images.
            relabel: Whether to predict again for images that have a label. They are not learned a second time.
        """
        session = self.session
        predicted_labels = session.predicted_labels
        # New corrections can change any prediction, except in online mode, where later input affects no earlier label.
        relabel = relabel or (session.has_outdated_predictions and not online)
        pending_images = [image for image in self.images if relabel or predicted_labels.get(image.digest) is None]

        unique_images = {image.digest: image for image in self._encode_images(pending_images)}.values()
        new_images = [image for image in unique_images if image.digest not in predicted_labels]
        known_images = [image for image in unique_images if image.digest in predicted_labels]
        self._predict_labels(new_images, online=online, learn=True)
        self._predict_labels(known_images, online=False, learn=False)
        session.has_outdated_predictions = False
        if new_images:
            session.new_image_count = len(new_images)

    def check_any_image_readable(self) -> None:
        """Raise `UserError` if all files have been skipped."""
        if not self.images:
            path, reason = next(iter(self.skip_reasons.items()))
            raise UserError(f"None of the {len(self.skip_reasons):,} images could be read. For {path}: {reason}.")

    def create_rows(self, image_directory: Path) -> list[LabelRow]:
        """Return a table row for each of `images`, with its path relative to `image_directory`."""
        user_labels = self.session.get_user_labels()
        rows = []
        for image in self.images:
            prediction = self.session.predicted_labels[image.digest]
            assert prediction is not None, "label_images predicts every readable image."
            row = LabelRow(
                path=image.path.relative_to(image_directory).as_posix(),
                digest=image.digest,
                label=apply_correction(prediction, user_labels.get(image.digest)),
                is_user_label=image.digest in user_labels,
                revision=self.session.corrections.get_revision(image.digest),
            )
            rows.append(row)
        return rows

    def _select_available(self, images: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Return the images that are in the embedding cache or can be encoded."""
        unreadable_paths: set[Path] = set()
        self.session.encode_images(images, on_error=lambda error: unreadable_paths.add(error.path))
        return [image for image in images if image.path not in unreadable_paths]

    def _encode_images(self, images: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Encode `images` and return the readable ones. The others move from `self.images` to `skip_reasons`."""
        self.session.encode_images(images, on_error=self._record_read_error)

        # Identical files are decoded once, so the error of one copy applies to all of them.
        reasons_by_digest = {
            image.digest: self.skip_reasons[image.path] for image in images if image.path in self.skip_reasons
        }
        readable_images = []
        for image in images:
            if image.digest in reasons_by_digest:
                self.skip_reasons[image.path] = reasons_by_digest[image.digest]
            else:
                readable_images.append(image)
        self.images = [image for image in self.images if image.digest not in reasons_by_digest]
        return readable_images

    def _predict_labels(self, images: Sequence[ImageRecord], *, online: bool, learn: bool) -> None:
        if not images:
            return
        labels = self.session.predict(*self.session.prepare(images), online=online, learn=learn)
        for image, label in zip(images, labels, strict=True):
            self.session.predicted_labels[image.digest] = label

    def _record_read_error(self, error: ImageReadError) -> None:
        self.skip_reasons[error.path] = error.reason
