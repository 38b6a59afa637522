"""The check of a run's trainer, callbacks and loggers, before any dataset or model is loaded."""

import tempfile
from pathlib import Path

import torch

from ltta.errors import UserError
from ltta.experiment.instantiation import create_callbacks, import_component
from ltta.experiment.lightning_module import find_callback_stages
from ltta.experiment.tracking import check_loggers
from ltta.experiment.trainer import create_trainer
from ltta.methods.ablation import check_ablation
from ltta.settings.run import RunSettings


def check_components(settings: RunSettings) -> None:
    """Create the trainer, callbacks and loggers once and discard them, and check the ablation for each method.

    This also makes the modules in `settings.config_dirs` importable for the rest of the process.

    Raises:
        UserError: If one cannot be created, or a method does not support the ablation.
    """
    import_component("trainer", settings.trainer, settings.config_dirs)
    for group, configs in (("callbacks", settings.callbacks), ("logger", settings.logger)):
        for name, config in configs.items():
            import_component(f"{group}.{name}", config, settings.config_dirs)

    callbacks = create_callbacks(settings.callbacks)
    find_callback_stages(callbacks, settings.skipped_stages)
    _check_ablation(settings)
    # The device is checked where it is chosen. The CPU accepts every precision, some with a warning.
    create_trainer(torch.device("cpu"), callbacks, **settings.trainer)
    with tempfile.TemporaryDirectory() as directory:
        check_loggers(settings.logger, Path(directory))


def _check_ablation(settings: RunSettings) -> None:
    if not settings.skipped_stages:
        return
    if settings.gla is not None:
        raise UserError(
            f"A GLA experiment does not adapt at test time, so it has no stage to ablate ({settings.ablation}). "
            "Remove the ~callbacks override."
        )
    for method in settings.methods:
        check_ablation(method.get_class(), settings.skipped_stages)
