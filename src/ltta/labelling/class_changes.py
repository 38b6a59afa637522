"""Validation of a request to add, rename or remove classes."""

from collections.abc import Iterable
from typing import NamedTuple

from ltta.data.class_names import NONE_LABEL, is_none_label, normalize_class_name
from ltta.labelling.arguments import Classes, convert_classes, convert_string, convert_strings, resolve_class_names
from ltta.labelling.class_names import validate_class_names
from ltta.labelling.config import LabellerConfig


class ClassChange(NamedTuple):
    """The arguments of `LabellingSession.change_classes`.

    Attributes:
        config: The config with the new classes.
        renames: The new name of each renamed class, by its normalized former name.
    """

    config: LabellerConfig
    renames: dict[str, str]


def plan_class_addition(config: LabellerConfig, classes: str | Classes) -> ClassChange:
    """Return the change that `Labeller.add_classes` documents."""
    added_classes = convert_classes([classes] if isinstance(classes, str) else classes)
    validate_class_names([*config.class_names, *added_classes])
    return ClassChange(config.with_classes(config.get_classes() | added_classes, {}), renames={})


def plan_class_rename(config: LabellerConfig, old_name: str, new_name: str) -> ClassChange:
    """Return the change that `Labeller.rename_class` documents."""
    (old_name,) = resolve_class_names([convert_string(old_name, "old_name")], config.class_names)
    new_name = convert_string(new_name, "new_name")
    classes = config.get_classes()
    description = classes.pop(old_name)
    if is_none_label(new_name):
        new_name = NONE_LABEL
    else:
        validate_class_names([*classes, new_name])
        classes[new_name] = description
    renames = {normalize_class_name(old_name): new_name}
    return ClassChange(config.with_classes(classes, renames), renames)


def plan_class_removal(config: LabellerConfig, classes: str | Iterable[str]) -> ClassChange:
    """Return the change that `Labeller.remove_classes` documents."""
    removed_names = set(resolve_class_names(convert_strings(classes, "classes"), config.class_names))
    remaining_classes = {name: text for name, text in config.get_classes().items() if name not in removed_names}
    return ClassChange(config.with_classes(remaining_classes, {}), renames={})
