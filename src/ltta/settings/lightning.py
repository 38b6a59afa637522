"""The `trainer`, `logger` and `callbacks` settings, which describe Lightning objects by `_target_` and arguments."""

import os
import sys
from collections.abc import Collection, Mapping
from typing import Any, Literal

from ltta.errors import UserError

type ComponentConfig = dict[str, Any]
"""The import path of a class under the key `_target_`, and the keyword arguments of its constructor."""

type Stage = Literal["observe", "conclude"]
"""One of the two state updates around a method's prediction."""

TARGET_KEY = "_target_"
TRAINER_TARGET = "lightning.Trainer"
WANDB_LOGGER_TARGET = "lightning.pytorch.loggers.WandbLogger"
STAGES_BY_CALLBACK_NAME: dict[str, Stage] = {"prototypes": "observe", "prior": "conclude"}
SINGLE_DEVICE_MESSAGE = (
    "A stream is sequential, and cannot be split over devices or tasks. Use one device per stream, "
    "and run streams in parallel instead: ltta run -m hydra/launcher=joblib seeds=0,1,2,3"
)

_RESULT_AFFECTING_TRAINER_KEYS = ("precision", "plugins")
_DEVICE_TYPES_BY_ACCELERATOR = {
    "cpu": "cpu",
    "cuda": "cuda",
    "mps": "mps",
    "gpu": "mps" if sys.platform == "darwin" else "cuda",
}


def is_sweep_agent_run() -> bool:
    """Return whether a W&B sweep agent started this process."""
    return bool(os.environ.get("WANDB_SWEEP_ID", "").strip())


def format_ablation(callback_names: Collection[str]) -> str:
    """Return the names of the stage callbacks that are not in `callback_names`, joined by "+", or "none"."""
    return "+".join(name for name in STAGES_BY_CALLBACK_NAME if name not in callback_names) or "none"


def migrate_lightning_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a run's settings with `trainer`, `callbacks` and `logger` in canonical form.

    The input may be a composed config or stored settings of any version. Canonical input is returned unchanged.

    Raises:
        UserError: If one of the three is not a mapping, or an entry has no `_target_`.
    """
    return {
        **values,
        "trainer": {TARGET_KEY: TRAINER_TARGET, **_get_mapping(values, "trainer")},
        "callbacks": _normalize_callbacks(_get_mapping(values, "callbacks")),
        "logger": _normalize_loggers(_get_mapping(values, "logger")),
    }


def select_result_affecting_arguments(trainer: ComponentConfig) -> dict[str, Any]:
    """Return the arguments of `trainer` that are set and can change a prediction."""
    return {key: trainer[key] for key in _RESULT_AFFECTING_TRAINER_KEYS if trainer.get(key) is not None}


def check_trainer_config(trainer: Mapping[str, Any]) -> None:
    """Raise `UserError` if the `Trainer` arguments would split or truncate a stream, or belong to another group."""
    splits_stream = {
        "devices": not _is_single_device(trainer.get("devices")),
        "num_nodes": trainer.get("num_nodes") not in (None, 1),
        "strategy": trainer.get("strategy") not in (None, "auto"),
    }
    for key, is_rejected in splits_stream.items():
        if is_rejected:
            raise UserError(f"trainer.{key}={trainer[key]} is not supported. {SINGLE_DEVICE_MESSAGE}")

    # Lightning reads the float 1.0 as all batches, and the integer 1 as one batch.
    batch_limit = trainer.get("limit_test_batches")
    has_all_batches = batch_limit is None or (isinstance(batch_limit, float) and batch_limit == 1)
    truncates_stream = {"limit_test_batches": not has_all_batches, "fast_dev_run": bool(trainer.get("fast_dev_run"))}
    for key, is_rejected in truncates_stream.items():
        if is_rejected:
            raise UserError(
                f"trainer.{key}={trainer[key]} would end each stream early. For shorter streams, set max_images=N."
            )

    for key in ("logger", "callbacks"):
        if key in trainer:
            raise UserError(f"trainer.{key} is built from the top-level setting '{key}'. Set that one instead.")


def resolve_device(device: str, trainer: ComponentConfig) -> str:
    """Combine the `device` setting with `trainer.accelerator` and `trainer.devices`, which also select a device.

    Raises:
        UserError: If the accelerator is not supported, or the settings name different devices.
    """
    accelerator = trainer.get("accelerator") or "auto"
    device_index = _get_device_index(trainer.get("devices"))
    if accelerator == "auto" and device_index is None:
        return device
    if accelerator == "auto":
        accelerator = "cuda"
    if not isinstance(accelerator, str) or accelerator not in _DEVICE_TYPES_BY_ACCELERATOR:
        raise UserError(
            f"trainer.accelerator cannot be {accelerator!r}. "
            f"Choose from: auto, {', '.join(_DEVICE_TYPES_BY_ACCELERATOR)}."
        )

    device_type = _DEVICE_TYPES_BY_ACCELERATOR[accelerator]
    trainer_device = f"cuda:{device_index}" if device_type == "cuda" and device_index is not None else device_type
    if device in ("auto", device_type, trainer_device):
        return trainer_device
    if device.startswith(f"{trainer_device}:"):
        return device
    raise UserError(f"device={device} contradicts the trainer settings, which select {trainer_device}. Set only one.")


def _get_mapping(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = values.get(key) or {}
    if not isinstance(value, Mapping):
        raise UserError(f"{key} cannot be {value!r}: it should be a mapping, or an option of the {key} config group.")
    return dict(value)


def _normalize_callbacks(callbacks: Mapping[str, Any]) -> dict[str, ComponentConfig]:
    """Drop null entries, and expand a class path, which was the only form in version 1."""
    configs = {}
    for name, value in callbacks.items():
        if isinstance(value, str):
            configs[name] = {TARGET_KEY: value}
        elif value is not None:
            configs[name] = _require_target(f"callbacks.{name}", value)
    return configs


def _normalize_loggers(logger: Mapping[str, Any]) -> dict[str, ComponentConfig]:
    """Return the loggers by name. Any other key, such as `logger.mode`, is an argument of W&B's or the only logger."""
    configs = {name: dict(value) for name, value in logger.items() if _has_target(value)}
    arguments = {key: value for key, value in logger.items() if key not in configs and value is not None}
    if TARGET_KEY in arguments:
        return {**configs, "custom": arguments}

    # Version 1 selected the logger with `name`, and stored W&B's arguments even if it was "none".
    version_1_name = arguments.get("name")
    if version_1_name == "none" and not configs:
        return {}
    if version_1_name == "none":
        del arguments["name"]
    elif version_1_name == "wandb" and not configs:
        del arguments["name"]
        configs = {"wandb": {TARGET_KEY: WANDB_LOGGER_TARGET}}

    if not arguments:
        return configs
    key, value = next(iter(arguments.items()))
    if not configs:
        raise UserError(
            f"logger.{key}={value} is set, but no logger is selected. "
            "Add logger=csv, logger=tensorboard or logger=wandb, or give the logger a _target_."
        )
    if len(configs) > 1 and "wandb" not in configs:
        raise UserError(f"logger.{key} is ambiguous with several loggers. Write logger.{next(iter(configs))}.{key}.")
    name = "wandb" if "wandb" in configs else next(iter(configs))
    return {**configs, name: configs[name] | arguments}


def _has_target(value: object) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get(TARGET_KEY), str)


def _require_target(key: str, value: Any) -> ComponentConfig:
    if not _has_target(value):
        raise UserError(f"{key}={value} does not name a class. Add +{key}._target_=MODULE.CLASS.")
    return dict(value)


def _is_single_device(devices: object) -> bool:
    return devices in (None, "auto", 1, "1") or _get_device_index(devices) is not None


def _get_device_index(devices: object) -> int | None:
    """Return the index if `devices` lists exactly one device, as `[1]` and `"1,"` do."""
    if isinstance(devices, str) and devices.endswith(",") and devices[:-1].isdecimal():
        return int(devices[:-1])
    if isinstance(devices, list) and len(devices) == 1 and isinstance(devices[0], int) and devices[0] >= 0:
        return devices[0]
    return None
