"""The names under which reports show methods, datasets and settings. A name that a user chose stays as it is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from ltta.data.registry import list_dataset_sources
from ltta.reporting.cells import Name

METRIC_TITLES = {"accuracy": "accuracy", "macro_f1": "macro-F1"}

_METHOD_NAMES = {
    "adapt": "ADAPT",
    "auto": "Auto",
    "c_tpt": "C-TPT",
    "clipartt": "CLIPArTT",
    "delta": "DELTA",
    "dlae": "DLAE",
    "dota": "DOTA",
    "dpe": "DPE",
    "lame": "LAME",
    "ltta": "L-TTA",
    "ltta_official": "L-TTA official",
    "moon": "MOON",
    "mta": "MTA",
    "o_tpt": "O-TPT",
    "oga": "OGA",
    "onzeta": "OnZeta",
    "rlcf": "RLCF",
    "sar": "SAR",
    "scap": "SCAP",
    "sota": "SOTA",
    "stata": "StatA",
    "tda": "TDA",
    "tpt": "TPT",
    "transclip": "TransCLIP",
    "watt": "WATT",
    "zero": "ZERO",
    "zero_shot": "Zero-shot",
    # The labels in configs/exp/.
    "auto_clip": "Auto, CLIP only",
    "auto_whole": "Auto, whole set",
    "ltta without BEM": "L-TTA without BEM",
    # The classifiers of the GLA experiments.
    "balanced_softmax": "Balanced softmax",
    "ballad": "BALLAD",
    "debiased_zero_shot": "Debiased zero-shot",
    "end_to_end": "End-to-end",
    "ensemble": "Ensemble",
    "erm": "ERM",
    "gla": "GLA",
    "linear_probe": "Linear probe",
    "logit_adjustment": "Logit adjustment",
    "lws": "LWS",
    "prompt": "Prompt tuning",
    "wise_ft": "WiSE-FT",
}
_ENCODER_NAMES = {
    "dinov2_b": "DINOv2-B",
    "dinov2_s": "DINOv2-S",
    "metaclip_bigg": "MetaCLIP-bigG",
    "rn50": "RN50",
    "siglip2_b16": "SigLIP2-B/16",
    "siglip_b16": "SigLIP-B/16",
    "siglip_l16": "SigLIP-L/16",
    "vit_b16": "ViT-B/16",
    "vit_b32": "ViT-B/32",
    "vit_h14": "ViT-H/14",
    "vit_l14": "ViT-L/14",
}
_AXIS_TITLES = {"imbalance": "imbalance ratio", "heads": "head order", "unknown": "unknown source"}
_PLURAL_AXES = ("views", "seeds", "shots")


@dataclass(frozen=True, kw_only=True)
class MethodLabel:
    """What distinguishes one variant of a method from the others in a report.

    Attributes:
        method: The `method` column of results.csv.
        options: The name and value of each option that differs between the variants.
        caveats: The conditions that a reader must know before comparing it with another method.
    """

    method: str
    options: tuple[tuple[str, str], ...]
    caveats: tuple[Name, ...]

    @property
    def name(self) -> Name:
        """The method's name, followed by its options and caveats in parentheses."""
        qualifiers = [*(_get_option_name(key, value) for key, value in self.options), *self.caveats]
        method_name = Name(self.method, get_method_title(self.method))
        if not qualifiers:
            return method_name
        joined = join_names(qualifiers)
        return Name(f"{method_name.text} ({joined.text})", f"{method_name.display} ({joined.display})")

    def without_option(self, key: str) -> Self:
        """Return a copy that does not name the option `key`."""
        return replace(self, options=tuple(option for option in self.options if option[0] != key))


def join_names(names: Iterable[Name]) -> Name:
    """Join each spelling of `names` with commas."""
    names = list(names)
    return Name(", ".join(name.text for name in names), ", ".join(name.display for name in names))


def get_method_title(method: str) -> str:
    """Return the published name of a built-in method. In a label such as "mta+LA", the suffix is kept."""
    base_name, separator, suffix = method.partition("+")
    return _METHOD_NAMES.get(base_name, base_name) + separator + suffix


def get_encoder_title(encoder: str) -> str:
    """Return the published name of a backbone or an auxiliary encoder that has a short name."""
    return _ENCODER_NAMES.get(encoder, encoder)


def get_axis_title(axis: str) -> str:
    """Return the words for a column of results.csv that defines a stream."""
    return _AXIS_TITLES.get(axis, axis.replace("_", " "))


def get_value_name(axis: str, value: str) -> Name:
    """Return the name of one value of `axis`, for a cell or a column title."""
    match axis:
        case "dataset":
            spec = list_dataset_sources().get(value)
            return Name(value, spec.title if spec else value)
        case "backbone":
            return Name(value, get_encoder_title(value))
        case "prompts":
            return Name(value, value.replace("cupl", "CuPL"))
        case "corruption" | "order" | "heads" | "domain" | "unknown":
            return Name(value, value.replace("held_out:", "held-out:").replace(":", " ").replace("+", " + "))
        case _:
            return Name(value, value)


def describe_setting(axis: str, value: str) -> str:
    """Describe one value of `axis` for a caption, as in "imbalance ratio 10" or "5 seeds"."""
    display_value = get_value_name(axis, value).display
    if axis in ("dataset", "backbone", "precision"):
        return display_value
    if axis in _PLURAL_AXES:
        return f"{display_value} {axis.removesuffix('s') if value == '1' else axis}"
    if axis in ("prompts", "split"):
        return f"{display_value} {axis}"
    return f"{get_axis_title(axis)} {display_value}"


def _get_option_name(key: str, value: str) -> Name:
    text = f"{key}={value}"
    match key:
        case "model":
            return Name(text, get_method_title(value))
        case "prior_from":
            return Name(text, f"prior of {get_encoder_title(value)}")
        case "shots" | "views":
            return Name(text, describe_setting(key, value))
        case _:
            return Name(text, text)
