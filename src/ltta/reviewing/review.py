"""The Python API for reviewing a labelled directory."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from ltta.errors import UserError, make_unknown_name_error
from ltta.labelling.arguments import convert_path, convert_paths, convert_string, convert_strings, resolve_class_names
from ltta.labelling.audit_record import AuditAnswer, AuditRecord
from ltta.labelling.class_changes import ClassChange, plan_class_addition, plan_class_removal, plan_class_rename
from ltta.labelling.class_names import validate_class_names
from ltta.labelling.config import LabellerConfig, create_runtime_settings
from ltta.labelling.corrections import WITHDRAWN, pair_labels
from ltta.labelling.defaults import DEFAULT_UNSURE_THRESHOLD
from ltta.labelling.inputs import list_images
from ltta.labelling.session import LabellingSession, map_class_indices
from ltta.labelling.state import load_label_state, lock_state_file
from ltta.reviewing.audit import AuditReport, compute_audit_report, create_audit, find_next_sample, is_audit_current
from ltta.reviewing.edit_store import EditStore
from ltta.reviewing.relabeller import Relabeller
from ltta.reviewing.selection import select_queries
from ltta.reviewing.similarity import compute_features, rank_by_similarity
from ltta.reviewing.snapshot import SUBSETS, ImageIndex, ReviewImage, Snapshot, Subset
from ltta.utils.logging import show_progress_bars
from ltta.utils.paths import StrPath

type ImageReference = ReviewImage | StrPath | int
"""An image of a review, its path or its `id`. A relative path starts from the image directory or the working one."""
type ImageReferences = ImageReference | Iterable[ImageReference]
Order = Literal["similarity", "confidence", "path"]


class _UndoStep(NamedTuple):
    description: str
    revert: Callable[[], object]


class Review:
    """Corrects and measures the labels that a state has for a directory of images.

    Each correction is on disk when its call returns, and `relabel` then updates the other images. The review holds the
    state's lock until it is closed. It is thread-safe, and corrections do not wait for a running `relabel`.

    Example:
        >>> with Review("photos", "photos.state") as review:
        ...     image = review.select_next(1)[0]
        ...     review.correct(image, "cat")
        ...     changed_images = review.relabel()

    Args:
        image_directory: The directory of images. Those that the state has no label for are labelled first.
        state: A file written by `ltta label --state` or by `Labeller.save`.
        unsure: The confidence below which a label is unsure.
        method: As in `Labeller.load`, and so are the remaining arguments.

    Attributes:
        image_directory: The directory of images.
        cache_dir: The directory of the embedding cache.
        snapshot: The current labels as arrays. It is replaced on every change, and never modified.

    Raises:
        UserError: If an argument is invalid, if the state is missing or corrupt, or if another process is using it.
    """

    def __init__(
        self,
        image_directory: StrPath,
        state: StrPath,
        *,
        unsure: float = DEFAULT_UNSURE_THRESHOLD,
        method: type | None = None,
        config_directories: StrPath | Iterable[StrPath] = (),
        precision: str = "auto",
        device: str = "auto",
        cache_dir: StrPath | None = None,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(unsure, int | float) or not 0 <= unsure <= 1:
            raise UserError(f"unsure must be a number from 0 to 1, got {unsure!r:.40}.")
        self.image_directory = convert_path(image_directory, "image_directory")
        state_path = convert_path(state, "state")
        directories = convert_paths(config_directories, "config_directories")
        runtime = create_runtime_settings(precision=precision, device=device, cache_dir=cache_dir)
        self.cache_dir = runtime.cache_dir
        paths = list_images(self.image_directory)
        if not state_path.is_file():
            raise UserError(
                f"The state {state_path} does not exist. Check the path, or create it with: "
                f"ltta label {self.image_directory} --classes CLASSES --state {state_path}"
            )

        # The locks are acquired in this order. `_method_lock` guards `_relabeller`, and `_edit_lock` the edits.
        self._undo_lock = threading.Lock()
        self._method_lock = threading.RLock()
        self._edit_lock = threading.RLock()
        self._undo_steps: list[_UndoStep] = []
        self._edit_count = 0
        self._learned_edit_count = 0
        self._saved_version = 0
        self._is_closed = False

        with ExitStack() as stack, show_progress_bars(progress):
            stack.enter_context(lock_state_file(state_path))
            session = LabellingSession.from_state(
                load_label_state(state_path, directories, method), runtime, cache_in_memory=True
            )
            self._relabeller = Relabeller(session, paths, state_path)
            self._edits = EditStore(state_path, session.corrections.copy(), session.audit)
            self.snapshot = self._create_snapshot(unsure)
            audit = session.audit
            if not (audit is not None and audit.is_open and is_audit_current(audit, self.snapshot)):
                self._edits.audit = self._edits.get_closed_audit()
                self._relabeller.relabel()
                self.snapshot = self._create_snapshot(unsure)
            self.save()
            self._features = compute_features(session.create_unaugmented_source(self._images.records))
            self._similarity_ranks = rank_by_similarity(self._features)
            with show_progress_bars(False):
                self._relabeller.warm_up()
            self._state_lock = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @property
    def classes(self) -> list[str]:
        """The class names, in alphabetical order."""
        return list(self.snapshot.label_names[:-1])

    @property
    def needs_relabel(self) -> bool:
        """Whether there are corrections that the other labels do not reflect yet."""
        return self._edit_count != self._learned_edit_count

    @property
    def undo_description(self) -> str | None:
        """What `undo` would revert, or None if there is nothing."""
        return next((step.description for step in self._undo_steps[-1:]), None)

    def get_image(self, image: ImageReference) -> ReviewImage:
        """Return an image with its current label, raising `UserError` if it is not one of the review's."""
        return self.snapshot.get_image(self._resolve_image(image))

    def list_images(
        self,
        subset: Subset = "all",
        *,
        label: str | None = None,
        order: Order = "similarity",
        similar_to: ImageReference | None = None,
    ) -> list[ReviewImage]:
        """Return images with their current labels.

        Args:
            subset: "all"; "unsure"; "new", for those that were labelled last; "corrected", which includes confirmed
                ones; "changed", for predictions that differ from when the review was opened; or "last_changed", for
                those that the latest `relabel` changed.
            label: If given, only the images with this class, or with "(none)".
            order: "similarity" groups the images by label, and places similar ones next to each other. "confidence"
                is ascending, and "path" is the order of the files.
            similar_to: If given, the order is instead by descending similarity to this image.

        Raises:
            UserError: If an argument is invalid.
        """
        return self._get_images(self.list_image_ids(subset, label=label, order=order, similar_to=similar_to))

    def list_image_ids(
        self,
        subset: Subset = "all",
        *,
        label: str | None = None,
        order: Order = "similarity",
        similar_to: ImageReference | None = None,
    ) -> list[int]:
        """Return the `id` of each image of `list_images`, which is faster."""
        if subset not in SUBSETS:
            raise make_unknown_name_error("subset", str(subset), SUBSETS)
        if order not in get_args(Order):
            raise make_unknown_name_error("order", str(order), get_args(Order))
        snapshot = self.snapshot
        mask = snapshot.create_mask(subset)
        if label is not None:
            (label,) = resolve_class_names([convert_string(label, "label")], snapshot.label_names)
            mask = mask & (snapshot.label_indices == snapshot.label_names.index(label))

        if similar_to is not None:
            indices = np.argsort(-(self._features @ self._features[self._resolve_image(similar_to)]), kind="stable")
        elif order == "similarity":
            indices = np.lexsort((self._similarity_ranks, snapshot.label_indices))
        elif order == "confidence":
            indices = np.argsort(snapshot.confidences, kind="stable")
        else:
            indices = np.arange(len(mask))
        return indices[mask[indices]].tolist()

    def select_next(self, count: int = 1, *, exclude: ImageReferences = ()) -> list[ReviewImage]:
        """Return the `count` uncorrected images outside `exclude` whose answers should help most, or fewer."""
        if not isinstance(count, Integral) or count < 1:
            raise UserError(f"count must be a positive integer, got {count!r:.40}.")
        snapshot = self.snapshot
        is_excluded = self._images.create_mask(self._resolve_digests(exclude))
        indices = select_queries(self._features, snapshot.predictions, snapshot.user_label_indices, is_excluded, count)
        return self._get_images(indices)

    def correct(self, images: ImageReferences, classes: str | Iterable[str]) -> None:
        """Set the label of images, and of their copies. This ends an open audit.

        Args:
            images: One or more images.
            classes: The class name, or "(none)", of each image, or one name for all of them.

        Raises:
            UserError: If an image or a class is unknown, if the lengths differ, or if the journal cannot be written.
        """
        digests = self._resolve_digests(images)
        with self._edit_lock:
            names = resolve_class_names(convert_strings(classes, "classes"), self.snapshot.label_names)
            names = names * len(digests) if isinstance(classes, str) else names
            self._edit_labels(pair_labels(digests, names))

    def confirm(self, images: ImageReferences) -> None:
        """Store the label of each image as its correction. For a `ReviewImage`, that is the label that it carries."""
        shown_images = [
            image if isinstance(image, ReviewImage) else self.get_image(image) for image in _list_references(images)
        ]
        self.correct(shown_images, [image.label.name for image in shown_images])

    def withdraw(self, images: ImageReferences) -> None:
        """Remove the correction of each image that has one."""
        with self._edit_lock:
            self._edit_labels(dict.fromkeys(self._resolve_digests(images), WITHDRAWN))

    def add_class(self, name: str) -> None:
        """Add a class, and label the images again.

        Raises:
            UserError: If `name` is invalid or already a class, or if a trained model or a prior fixes the classes.
        """
        name = convert_string(name, "name")
        revert = partial(self._change_classes, lambda config: plan_class_removal(config, name))
        self._change_classes(lambda config: plan_class_addition(config, name), _UndoStep(f"adding '{name}'", revert))

    def rename_class(self, old_name: str, new_name: str) -> None:
        """Rename a class in its prompts and its corrections, and label the images again.

        Raises:
            UserError: If `old_name` is unknown, or if `new_name` is invalid or the name of another class.
        """
        (old_name,) = resolve_class_names([convert_string(old_name, "old_name")], self.classes)
        # Unlike `Labeller`, this rejects `NONE_LABEL`, because merging a class into it cannot be undone.
        validate_class_names(
            [*(name for name in self.classes if name != old_name), convert_string(new_name, "new_name")]
        )
        revert = partial(self._change_classes, lambda config: plan_class_rename(config, new_name, old_name))
        undo_step = _UndoStep(f"renaming '{old_name}' to '{new_name}'", revert)
        self._change_classes(lambda config: plan_class_rename(config, old_name, new_name), undo_step)

    def undo(self) -> str:
        """Revert the latest correction, audit answer or class change of this review, and return its description.

        Raises:
            UserError: If there is nothing to undo.
        """
        with self._undo_lock:
            if not self._undo_steps:
                raise UserError("There is nothing to undo.")
            step = self._undo_steps[-1]
            step.revert()
            self._undo_steps.remove(step)
        return step.description

    def relabel(self) -> list[ReviewImage]:
        """Learn the corrections so far, label the other images again, and return those whose label has changed."""
        with self._method_lock:
            with self._edit_lock:
                self._check_not_closed()
                if not self.needs_relabel:
                    return []
                edit_count = self._edit_count
                self._relabeller.set_corrections(self._edits.corrections)
            with show_progress_bars(False):
                self._relabeller.relabel()
            self._publish_predictions(renames={})
            self._learned_edit_count = edit_count
            return self._get_images(np.flatnonzero(self.snapshot.create_mask("last_changed")).tolist())

    def start_audit(self, seed: int | None = None) -> None:
        """Start to measure the current labels on a random sample, replacing any earlier audit.

        Raises:
            UserError: If every image has a correction, or if `seed` is not None or a non-negative integer.
        """
        if seed is not None and (not isinstance(seed, Integral) or seed < 0):
            raise UserError(f"seed must be a non-negative integer, got {seed!r:.40}.")
        with self._method_lock, self._edit_lock:
            if self.snapshot.is_corrected.all():
                raise UserError("Every image has your own label, so there is no prediction to audit.")
            self.finish_audit()
            self.relabel()
            self._commit({}, create_audit(self.snapshot, None if seed is None else int(seed)))
            # After a crash, the audit continues only if the state file has the predictions that it measures.
            self.save()

    def get_audit_image(self) -> ReviewImage | None:
        """Return the image that `answer_audit` expects, or None if no audit is open or all images are answered."""
        with self._edit_lock:
            audit, snapshot = self._edits.audit, self.snapshot
        index = find_next_sample(audit, snapshot) if audit is not None and audit.is_open else None
        return None if index is None else snapshot.get_image(index)

    def answer_audit(self, image: ImageReference, class_name: str) -> None:
        """Record the true class, or "(none)", of `get_audit_image`. It is a correction, learned once the audit ends.

        Raises:
            UserError: If `image` is not the audit's next image, or if the class is unknown.
        """
        with self._edit_lock:
            audit, expected_image = self._edits.audit, self.get_audit_image()
            if audit is None or expected_image is None or expected_image.id != self._resolve_image(image):
                raise UserError("This image is not the next one of an open audit. Continue the audit, or start one.")
            (name,) = resolve_class_names([convert_string(class_name, "class_name")], self.snapshot.label_names)
            answer = AuditAnswer(self._images.digests[expected_image.id], expected_image.prediction.name, name)
            previous_labels = self._commit({answer.digest: name}, replace(audit, answers=(*audit.answers, answer)))
            revert = partial(self._revert_audit_answer, previous_labels, audit)
            self._undo_steps.append(_UndoStep(f"the audit answer '{name}'", revert))

    def finish_audit(self) -> None:
        """End the open audit, if there is one, so that `relabel` learns its answers. Its report stays available."""
        with self._edit_lock:
            if self._edits.audit is not None and self._edits.audit.is_open:
                self._commit({}, self._edits.get_closed_audit())

    def get_audit_report(self) -> AuditReport | None:
        """Return the estimates of the latest audit, or None if there has been none."""
        audit = self._edits.audit
        return None if audit is None else compute_audit_report(audit)

    def save(self) -> None:
        """Write the state file, if it lacks a change. Until then, the corrections are in its journal."""
        with self._method_lock:
            with self._edit_lock:
                self._check_not_closed()
                corrections, audit, version = self._edits.corrections, self._edits.audit, self.snapshot.version
            if version == self._saved_version:
                return
            self._relabeller.set_corrections(corrections)
            self._relabeller.save(audit)
            self._saved_version = version
            with self._edit_lock:
                self._edits.truncate_journal(corrections, audit)

    def close(self) -> None:
        """Relabel, write the state file and release its lock. An open audit can be continued by a later review."""
        with self._method_lock, self._edit_lock, self._state_lock:
            if self._is_closed:
                return
            try:
                self.relabel()
                self.save()
            finally:
                self._is_closed = True

    @property
    def _images(self) -> ImageIndex:
        return self._relabeller.images

    @cached_property
    def _indices_by_path(self) -> dict[Path, int]:
        return {record.path.absolute(): index for index, record in enumerate(self._images.records)}

    def _check_not_closed(self) -> None:
        if self._is_closed:
            raise UserError("This review is closed. Create a new Review to continue.")

    def _create_snapshot(self, confidence_threshold: float) -> Snapshot:
        snapshot = Snapshot.from_predictions(self._images, self._relabeller.get_predictions(), confidence_threshold)
        return snapshot.with_user_labels(self._edits.corrections.labels)

    def _get_images(self, indices: Iterable[int]) -> list[ReviewImage]:
        return list(map(self.snapshot.get_image, indices))

    def _resolve_image(self, image: ImageReference) -> int:
        if isinstance(image, Integral):
            if not 0 <= int(image) < len(self._images):
                raise UserError(f"There is no image with id={image}. The ids are 0 to {len(self._images) - 1}.")
            return int(image)
        path = image.path if isinstance(image, ReviewImage) else convert_path(image, "An image")
        for candidate in (path, self.image_directory / path):
            if (index := self._indices_by_path.get(candidate.absolute())) is not None:
                return index
        raise UserError(f"{path} is not a readable image in {self.image_directory}. Pass one from list_images.")

    def _resolve_digests(self, images: ImageReferences) -> list[str]:
        return [self._images.digests[self._resolve_image(image)] for image in _list_references(images)]

    def _commit(self, labels: Mapping[str, str], audit: AuditRecord | None) -> dict[str, str]:
        """Save and publish an edit, and return the result of `EditStore.commit`. The caller holds `_edit_lock`."""
        self._check_not_closed()
        previous_labels = self._edits.commit(labels, audit)
        self.snapshot = self.snapshot.with_user_labels(self._edits.corrections.labels)
        if audit is None or not audit.is_open:
            self._edit_count += 1
        return previous_labels

    def _edit_labels(self, labels: Mapping[str, str]) -> None:
        current_labels = self._edits.corrections.labels
        if all(current_labels.get(digest, WITHDRAWN) == name for digest, name in labels.items()):
            return
        previous_labels = self._commit(labels, self._edits.get_closed_audit())
        description = (
            "the edit of 1 image" if len(previous_labels) == 1 else f"the edit of {len(previous_labels):,} images"
        )
        self._undo_steps.append(_UndoStep(description, partial(self._restore_labels, previous_labels)))

    def _restore_labels(self, labels: Mapping[str, str]) -> None:
        with self._edit_lock:
            self._commit(labels, self._edits.get_closed_audit())

    def _revert_audit_answer(self, labels: Mapping[str, str], previous_audit: AuditRecord) -> None:
        with self._edit_lock:
            audit = self._edits.audit
            if audit is not None and audit.seed == previous_audit.seed and audit.answers[:-1] == previous_audit.answers:
                self._commit(labels, replace(audit, answers=previous_audit.answers))
            else:
                self._restore_labels(labels)

    def _change_classes(
        self, plan: Callable[[LabellerConfig], ClassChange], undo_step: _UndoStep | None = None
    ) -> None:
        # Edits wait until the state file has the new classes, because the journal refers to the file's class names.
        with self._method_lock, self._edit_lock, show_progress_bars(False):
            self._check_not_closed()
            session = self._relabeller.session
            change = plan(session.config)
            self._relabeller.set_corrections(self._edits.corrections)
            session.change_classes(change.config, change.renames)
            self._edits.change_classes(session.corrections.copy())
            if undo_step is not None:
                self._undo_steps.append(undo_step)
            try:
                self._relabeller.relabel()
                self._learned_edit_count = self._edit_count
            finally:
                self._publish_predictions(change.renames)
                self.save()

    def _publish_predictions(self, renames: Mapping[str, str]) -> None:
        predictions = self._relabeller.get_predictions()
        with self._edit_lock:
            new_label_indices = map_class_indices(self.snapshot.label_names, predictions.label_names, renames)
            snapshot = self.snapshot.with_predictions(predictions, new_label_indices)
            self.snapshot = snapshot.with_user_labels(self._edits.corrections.labels)


def _list_references(images: ImageReferences) -> list[ImageReference]:
    if isinstance(images, Iterable) and not isinstance(images, ReviewImage | str):
        return list(images)
    return [images]
