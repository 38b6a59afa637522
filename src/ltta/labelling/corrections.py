"""The labels that the user has assigned, keyed by the content hash of their images."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ltta.data.class_names import NONE_LABEL, normalize_class_name
from ltta.errors import UserError

WITHDRAWN = ""
"""The class name of an edit that withdraws a correction."""


@dataclass(kw_only=True)
class CorrectionLog:
    """Corrections, confirmations and examples, which are all the user's label for one image.

    Attributes:
        labels: The class name, or `NONE_LABEL`, of each image. If that class has been removed, the correction is
            inactive until the class is added again or renamed.
        histories: The normalized class name after each edit or rename of an image's label, oldest first. The length
            is the image's revision, from which an edit in an outdated table is recognized as already applied.
        learned_labels: The examples that the method contains. It lags behind `labels` until the image is available.
        former_names: The current name of each renamed class, by its normalized former name.
    """

    labels: dict[str, str] = field(default_factory=dict)
    histories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    learned_labels: dict[str, str] = field(default_factory=dict)
    former_names: dict[str, str] = field(default_factory=dict)

    def copy(self) -> CorrectionLog:
        """Return an independent copy."""
        return CorrectionLog(
            labels=dict(self.labels),
            histories=dict(self.histories),
            learned_labels=dict(self.learned_labels),
            former_names=dict(self.former_names),
        )

    def get_revision(self, digest: str) -> int:
        """Return the number of edits of an image."""
        return len(self.histories.get(digest, ()))

    def has_edit_since(self, digest: str, class_name: str, revision: int) -> bool:
        """Return whether an image was assigned `class_name` at any time after it had `revision`."""
        return normalize_class_name(class_name) in self.histories.get(digest, ())[revision:]

    def record_edit(self, digest: str, class_name: str, *, base_revision: int = 0, spelling: str | None = None) -> None:
        """Set or withdraw the label of an image.

        Args:
            digest: The image's content hash.
            class_name: A class, or `WITHDRAWN`.
            base_revision: The revision that was edited. It is ahead of the log if the state was lost or restored.
            spelling: The class's name in the edit, if that was a former name.
        """
        history = self.histories.get(digest, ())
        padding = (WITHDRAWN,) * (base_revision - len(history))
        self.adopt_edits(digest, class_name, (*history, *padding, normalize_class_name(spelling or class_name)))

    def adopt_edits(self, digest: str, class_name: str, history: tuple[str, ...]) -> None:
        """Replace the history of an image, and set its label to `class_name`, which may be `WITHDRAWN`."""
        self.histories[digest] = history
        if class_name == WITHDRAWN:
            self.labels.pop(digest, None)
        else:
            self.labels[digest] = class_name

    def get_active_labels(self, class_names: Collection[str]) -> dict[str, str]:
        """Return the entries of `labels` whose class is one of `class_names`."""
        valid_names = set(class_names)
        return {digest: name for digest, name in self.labels.items() if name in valid_names}

    def find_unlearned_digests(self, class_names: Collection[str]) -> set[str]:
        """Return the images whose active label differs from what the method has learned."""
        differences = self.get_active_labels(class_names).items() ^ self.learned_labels.items()
        return {digest for digest, _ in differences}

    def change_classes(self, class_names: Sequence[str], renames: Mapping[str, str]) -> None:
        """Respell the labels for a new class list, and forget that the examples of removed classes were learned.

        Args:
            class_names: The new class list, with `NONE_LABEL`.
            renames: The new name of each renamed class, by its normalized former name.
        """
        new_names = index_class_names(class_names, renames)
        for digest, name in self.labels.items():
            new_name = new_names.get(normalize_class_name(name), name)
            if normalize_class_name(new_name) != normalize_class_name(name):
                self.histories[digest] += (normalize_class_name(new_name),)
            self.labels[digest] = new_name
        # A method drops the examples of a class that is merged into `NONE_LABEL`, as those of a removed class.
        self.learned_labels = {
            digest: learned_name
            for digest, name in self.learned_labels.items()
            if (learned_name := new_names.get(normalize_class_name(name)))
            and (learned_name == NONE_LABEL) == (name == NONE_LABEL)
        }
        earlier_renames = {
            former_name: new_names.get(normalize_class_name(name), name)
            for former_name, name in self.former_names.items()
        }
        self.former_names = earlier_renames | dict(renames)

    def forget_learned_none_labels(self) -> None:
        """Record that the method contains no example of `NONE_LABEL`, so that it is passed those examples again."""
        self.learned_labels = {digest: name for digest, name in self.learned_labels.items() if name != NONE_LABEL}


def pair_labels(digests: Sequence[str], class_names: Sequence[str]) -> dict[str, str]:
    """Return the class name of each image by its content hash, given one name per image.

    Raises:
        UserError: If the lengths differ, or if identical images have different classes.
    """
    if len(class_names) != len(digests):
        raise UserError(f"Expected one class name per image, got {len(class_names)} for {len(digests)} images.")
    labels: dict[str, str] = {}
    for index, (digest, class_name) in enumerate(zip(digests, class_names, strict=True)):
        if labels.setdefault(digest, class_name) != class_name:
            raise UserError(
                f"images[{digests.index(digest)}] and images[{index}] are the same image, but are labelled "
                f"'{labels[digest]}' and '{class_name}'. Use one label for both."
            )
    return labels


def index_class_names(class_names: Iterable[str], former_names: Mapping[str, str]) -> dict[str, str]:
    """Map each normalized class name, and each former name that no class has now, to the class's current name."""
    current_names = {normalize_class_name(name): name for name in class_names}
    aliases = {
        former_name: current_name
        for former_name, name in former_names.items()
        if (current_name := current_names.get(normalize_class_name(name)))
    }
    return aliases | current_names
