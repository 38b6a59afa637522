"""Migration of label states that earlier releases wrote."""

from collections.abc import Sequence

from ltta.data.class_names import normalize_class_name
from ltta.utils.formats import Payload

# For these published weights, `precision=auto` depended on the CPU in version 1. For all others, it was float32.
_V1_INT8_ENCODERS = ("vit_b16", "dinov2_s")


def migrate_label_state_v1(payload: Payload) -> Payload:
    """Rename the keys of version 1, and tag its method state so that `restore_method_state` migrates it."""
    config = payload["setup"]
    state_dict = payload["method"]
    return {
        "config": {
            "class_names": config["classes"],
            "prompts": config["sentences"],
            "requested_settings": config["asked"],
            "method_settings": config["method"],
            "backbone_name": config["backbone"],
            "weights_path": config["weights"],
            "weights_sha256": config["weights_sha256"],
            "logit_bias": config["bias"],
            "model_directory": config["model"],
            "model_sha256": config["model_sha256"],
        },
        "uses_auxiliary_encoder": payload["uses_partner"],
        "method_state": None if state_dict is None else {"format": 1, "state_dict": state_dict},
        # The Python API wrote neither "labels" nor "given".
        "predicted_labels": payload.get("labels", ""),
        "user_labels": payload.get("given", {}),
    }


def migrate_label_state_v2(payload: Payload) -> Payload:
    """Convert a version-2 label state, which was always closed-set, from either of its two layouts."""
    if "user_labels" in payload:
        payload = _migrate_initial_layout(payload)
    return payload | {"config": payload["config"] | {"closed_set": True}}


def _migrate_initial_layout(payload: Payload) -> Payload:
    """Derive the fields that the initial layout of version 2 lacks, as version 1 does."""
    user_labels = payload["user_labels"]
    return payload | {
        "config": _migrate_initial_config(payload["config"]),
        "has_outdated_predictions": False,
        "corrections": {
            "labels": user_labels,
            "histories": {digest: (normalize_class_name(name),) for digest, name in user_labels.items()},
            "learned_labels": user_labels,
            "former_names": {},
        },
        "precisions": _infer_precisions(payload["config"]),
    }


def _infer_precisions(config: Payload) -> dict[str, str]:
    encoder_names = {config["backbone_name"], config["method_settings"]["partner"]} - {"none", *_V1_INT8_ENCODERS}
    if config["weights_path"] is not None:
        encoder_names.add(config["backbone_name"])
    return dict.fromkeys(sorted(encoder_names), "fp32")


def _migrate_initial_config(config: Payload) -> Payload:
    # Only the prompts were stored: one per template, followed by the class's description if it has one.
    prompts = config["prompts"]
    class_names = config["class_names"]
    formatted_names = [name.replace("_", " ") for name in class_names]
    templates = _recover_templates(formatted_names, prompts)
    descriptions = {
        name: class_prompts[-1].removeprefix(f"{formatted_name}, ")
        # A trained model has no prompts.
        for name, formatted_name, class_prompts in zip(class_names, formatted_names, prompts, strict=False)
        if len(class_prompts) > len(templates)
    }
    return config | {
        "templates": templates,
        "descriptions": descriptions,
        "framing": "standard",
        "method_source_hash": None,
    }


def _recover_templates(formatted_names: Sequence[str], prompts: Sequence[Sequence[str]]) -> list[str]:
    """Return the templates that generate the leading prompts of all classes."""
    templates = []
    for class_prompts in zip(*prompts, strict=False):
        template = _recover_template(formatted_names, class_prompts)
        if template is None:
            break
        templates.append(template)
    return templates


def _recover_template(formatted_names: Sequence[str], prompts: Sequence[str]) -> str | None:
    """Return the template that generates the one prompt of each class, or None if there is none."""
    # A name may also occur in the template's own text, as "photo" does, so each class provides a candidate.
    pairs = list(zip(formatted_names, prompts, strict=True))
    for candidate_name, candidate_prompt in pairs:
        template = candidate_prompt.replace(candidate_name, "{}")
        if "{}" in template and all(template.replace("{}", name) == prompt for name, prompt in pairs):
            return template
    return None
