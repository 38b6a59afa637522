"""Building the text prompts of each class from templates and descriptions."""

from collections.abc import Sequence
from typing import NamedTuple

lazy from open_clip import OPENAI_IMAGENET_TEMPLATES

from ltta.data.class_names import format_class_name
from ltta.data.dataset import DEFAULT_TEMPLATE, ImageDataset


class Prompts(NamedTuple):
    """The prompts of all classes of a dataset.

    Attributes:
        kind: The kind that was used, which may differ from the requested one: "plain", "template", "cupl",
            "ensemble", or "own" for a method's templates. It is stored in results.
        class_prompts: One list of prompts per class.
    """

    kind: str
    class_prompts: list[list[str]]


def build_prompts(dataset: ImageDataset, requested_kind: str, method_templates: Sequence[str] = ()) -> Prompts:
    """Build the prompts of a dataset's classes.

    Args:
        dataset: Supplies the class names, templates and descriptions.
        requested_kind: "plain" for the default template, "template" for the dataset's templates, "ensemble" for
            OpenAI's 80 ImageNet templates, or "cupl" for the dataset's templates and descriptions. "cupl" falls
            back to "template" if the dataset has no descriptions.
        method_templates: Templates that the method prescribes. If not empty, `requested_kind` is ignored.
    """
    class_names = dataset.class_names
    if method_templates:
        kind = "plain" if list(method_templates) == [DEFAULT_TEMPLATE] else "own"
        return Prompts(kind=kind, class_prompts=format_templates(class_names, method_templates))

    if requested_kind == "plain":
        return Prompts(kind="plain", class_prompts=format_templates(class_names, [DEFAULT_TEMPLATE]))

    if requested_kind == "ensemble":
        return Prompts(kind="ensemble", class_prompts=format_templates(class_names, _list_ensemble_templates()))

    if requested_kind == "cupl":
        descriptions = dataset.load_descriptions()
        if descriptions:
            templates = _list_description_templates(dataset)
            return Prompts(kind="cupl", class_prompts=format_templates(class_names, templates, descriptions))

    # A benchmark counts as "template" even if its published template equals the default one.
    kind = "plain" if dataset.is_custom and dataset.templates == [DEFAULT_TEMPLATE] else "template"
    return Prompts(kind=kind, class_prompts=format_templates(class_names, dataset.templates))


def format_templates(
    class_names: Sequence[str], templates: Sequence[str], descriptions: Sequence[Sequence[str]] | None = None
) -> list[list[str]]:
    """Return one list of prompts per class: each template with "{}" replaced by the class name.

    `descriptions` has one list per class, which is appended to that class's prompts. A description therefore has
    the same weight in the class embedding as a template, as in DPE.
    """
    class_prompts = [
        [template.replace("{}", format_class_name(class_name)) for template in templates] for class_name in class_names
    ]
    if descriptions:
        for prompts, class_descriptions in zip(class_prompts, descriptions, strict=True):
            prompts.extend(class_descriptions)
    return class_prompts


def _list_description_templates(dataset: ImageDataset) -> Sequence[str]:
    """Return the templates that are averaged with the dataset's descriptions."""
    if dataset.description_templates == "ensemble":
        return _list_ensemble_templates()
    return dataset.description_templates or dataset.templates


def _list_ensemble_templates() -> list[str]:
    # open_clip defines each template as a function of the class name.
    return [format_prompt("{}") for format_prompt in OPENAI_IMAGENET_TEMPLATES]
