"""Normalization, matching and validation of class names."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

lazy from open_clip import IMAGENET_CLASSNAMES

from ltta.errors import UserError
from ltta.utils.text import normalize_unicode
lazy from ltta.utils.compat import read_timm_info_file

logger = logging.getLogger(__name__)

NONE_LABEL = "(none)"
"""The label of an image that belongs to no listed class. It is never a class name."""
MIN_CLASSES = 2
MAX_CLASSES = 12_000
_MAX_NAMES_IN_MESSAGE = 5
_SYNSET_ID = re.compile(r"n\d{8}")
_NUMERIC_ID = re.compile(r"n\d{8}|\d+(\.0)?")


def format_class_name(name: str) -> str:
    """Return the class name as it appears in a prompt: underscores become spaces, and a synset id its name."""
    if _SYNSET_ID.fullmatch(name):
        return _load_synset_names().get(name, name)
    return name.replace("_", " ")


def normalize_class_name(name: str) -> str:
    """Return a comparison key that ignores case, extra whitespace, underscores and the Unicode normal form."""
    # Case folding does not preserve the normal form, so it is applied before and after.
    return normalize_unicode(get_class_sort_key(normalize_unicode(name)))


def is_none_label(name: str) -> bool:
    """Return whether `name` is a spelling of `NONE_LABEL`."""
    return normalize_class_name(name) == NONE_LABEL


def get_class_sort_key(name: str) -> str:
    """Return the key that orders a labeller's classes. Stored states depend on it, so it keeps the normal form."""
    return " ".join(name.replace("_", " ").casefold().split())


def find_class_indices(class_names: Sequence[str], reference_names: Sequence[str], source_name: str) -> list[int]:
    """Return the index of each class name in `reference_names`, comparing normalized names.

    Duplicate reference names, such as ImageNet's two "missile" classes, are assigned in order.
    The last index is reused once they are exhausted.

    Args:
        class_names: The names to look up.
        reference_names: The names to search.
        source_name: What `reference_names` belongs to, such as "The prior". Starts the error message.

    Raises:
        UserError: If a name is not in `reference_names`.
    """
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(reference_names):
        indices_by_name.setdefault(normalize_class_name(name), []).append(index)

    missing_names = [name for name in class_names if normalize_class_name(name) not in indices_by_name]
    if missing_names:
        raise UserError(
            f"{source_name} lacks {len(missing_names)} of the {len(class_names)} classes: "
            f"{missing_names[:_MAX_NAMES_IN_MESSAGE]}. Use one that was built for these classes."
        )

    indices = []
    for name in class_names:
        candidates = indices_by_name[normalize_class_name(name)]
        indices.append(candidates[0])
        if len(candidates) > 1:
            candidates.pop(0)
    return indices


def validate_class_count(count: int, source_name: str) -> None:
    """Check that the number of classes is supported.

    Args:
        count: The number of classes.
        source_name: What holds the classes, such as a dataset name. Starts the error message.

    Raises:
        UserError: If `count` is outside [`MIN_CLASSES`, `MAX_CLASSES`].
    """
    if not MIN_CLASSES <= count <= MAX_CLASSES:
        raise UserError(
            f"{source_name} has {count:,} classes, but {MIN_CLASSES} to {MAX_CLASSES:,} are required. "
            "Use one line per class in a class list, or one subdirectory or label per class in a dataset."
        )


def validate_descriptive_names(class_names: Sequence[str], source_name: str, remedy: str) -> None:
    """Check that names which go into the default template describe their classes, instead of numbering them.

    A few numbers among other names, such as "747" among aircraft, are plausible names and are only logged.

    Args:
        class_names: The classes that have neither a description nor a template that the user chose.
        source_name: What holds the classes, such as a dataset name. Starts the message.
        remedy: How to supply descriptions or a template, as an imperative clause in lower case.

    Raises:
        UserError: If most of the names are numbers or unknown synset ids.
    """
    numeric_names = [name for name in class_names if _NUMERIC_ID.fullmatch(format_class_name(name))]
    if not numeric_names:
        return
    message = (
        f"{source_name} has class names that are only digits or unknown synset ids: "
        f"{numeric_names[:_MAX_NAMES_IN_MESSAGE]}. Images are matched to the text of the names, and an id does not "
        f"describe an image. Replace the ids with names, {remedy}."
    )
    if 2 * len(numeric_names) > len(class_names):
        raise UserError(message)
    logger.warning(message)


@cache
def _load_synset_names() -> dict[str, str]:
    """Return the name of each ImageNet-21k synset: CLIP's name for an ImageNet-1k class, or else WordNet's lemmas."""
    lemma_lines = read_timm_info_file("imagenet_synset_to_lemma.txt").splitlines()
    names = dict(line.split("\t") for line in lemma_lines)
    clip_name_counts = Counter(IMAGENET_CLASSNAMES)
    for synset, name in zip(read_timm_info_file("imagenet_synsets.txt").split(), IMAGENET_CLASSNAMES, strict=True):
        # CLIP gives two classes the name "missile", and two "sunglasses". Their lemmas differ.
        if clip_name_counts[name] == 1:
            names[synset] = name
    return names
