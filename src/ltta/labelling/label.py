"""The result of labelling one image."""

from typing import NamedTuple


class Label(NamedTuple):
    """The predicted class of one image.

    Attributes:
        name: The most probable class, spelled as in the class list, or "(none)" for an image of no listed class.
        confidence: The probability of `name`. Unless the method rejects images, it assumes that the image belongs to
            one of the listed classes.
        runners_up: Up to two `(name, probability)` pairs for the next most probable classes, in descending order.
        zero_shot: The class that the backbone predicts without adaptation or a prior.
    """

    name: str
    confidence: float
    runners_up: tuple[tuple[str, float], ...]
    zero_shot: str


def apply_correction(prediction: Label, class_name: str | None) -> Label:
    """Return the label of an image that the user has assigned to `class_name`, or `prediction` if that is None."""
    if class_name is None:
        return prediction
    return Label(name=class_name, confidence=1.0, runners_up=(), zero_shot=prediction.zero_shot)
