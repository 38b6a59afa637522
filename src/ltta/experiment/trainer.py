"""Running one method over one stream in Lightning's test loop."""

import logging
import signal
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint as LightningCheckpoint
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from ltta.callbacks.adaptation import PriorUpdate, PrototypeUpdate
from ltta.callbacks.checkpoint import CallbackStates, Checkpoint, Stateful
from ltta.callbacks.hooks import MEASUREMENT_COUNT
from ltta.callbacks.metrics import Scores
from ltta.callbacks.monitor import Monitor
from ltta.callbacks.progress import Progress
from ltta.experiment.datamodule import StreamDataModule
from ltta.experiment.instantiation import create_component
from ltta.experiment.lightning_module import TTAModule
from ltta.methods.base import Batch, Method
from ltta.settings.lightning import TARGET_KEY, TRAINER_TARGET, Stage, check_trainer_config
from ltta.utils.file_io import read_yaml
from ltta.utils.paths import CONFIG_DIRECTORY

_MAX_IMAGES_PER_GROUP = 32
# The loggers of Lightning's banner and tips. The profiler's report has another one.
_NOTICE_LOGGER_NAMES = (
    "lightning.pytorch.utilities.rank_zero",
    "lightning.fabric.utilities.rank_zero",
    "lightning.pytorch.accelerators.cuda",
    "lightning.pytorch.trainer.connectors.signal_connector",
)


@contextmanager
def suppress_lightning_notices() -> Iterator[None]:
    """Hide Lightning's banner, tips and internal deprecations in the block. Each stream's `Trainer` repeats them."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    with warnings.catch_warnings(), ExitStack() as stack:
        for category in (PossibleUserWarning, DeprecationWarning, FutureWarning):
            warnings.filterwarnings("ignore", category=category, module="lightning")
        for name in _NOTICE_LOGGER_NAMES:
            logging.getLogger(name).addFilter(is_warning)
            stack.callback(logging.getLogger(name).removeFilter, is_warning)
        yield


def create_trainer(
    device: torch.device, callbacks: Sequence[Callback], loggers: Sequence[Logger] = (), **config: Any
) -> Trainer:
    """Create a single-device `Trainer`. Run it inside `suppress_lightning_notices`.

    Args:
        device: The device, which replaces `accelerator` and `devices` in `config`.
        callbacks: The callbacks, in order.
        loggers: The loggers.
        **config: Further arguments, as in `configs/trainer/default.yaml`. None selects Lightning's default.

    Raises:
        UserError: If `config` is invalid, or would split or truncate a stream.
    """
    check_trainer_config(config)
    defaults = {
        TARGET_KEY: TRAINER_TARGET,
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_checkpointing": any(isinstance(callback, LightningCheckpoint) for callback in callbacks),
        "enable_model_summary": False,
        # In inference mode, `TTAModule` must copy each batch, and callbacks cannot compute gradients.
        "inference_mode": False,
    }
    arguments = defaults | {key: value for key, value in config.items() if value is not None}
    # Under Slurm or torchrun, Lightning would otherwise treat the other tasks as ranks of this job.
    plugins = arguments.get("plugins", [])
    arguments["plugins"] = [*(plugins if isinstance(plugins, list) else [plugins]), LightningEnvironment()]
    with suppress_lightning_notices():
        return create_component(
            "trainer",
            arguments,
            Trainer,
            accelerator=device.type,
            devices=[device.index] if device.index else 1,
            callbacks=list(callbacks),
            logger=list(loggers) or False,
        )


def run_test_loop(
    method: Method,
    *,
    load_batch: Callable[[slice], Batch],
    scores: Scores,
    device: torch.device,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    skip_stages: Collection[Stage] = (),
    trainer_config: Mapping[str, Any] | None = None,
    checkpoint_path: Path | None = None,
    input_fingerprint: str = "",
    chunk_size: int = 256,
    groups_steps: bool = False,
) -> Monitor:
    """Run `method` over a stream. Without `checkpoint_path` and `loggers`, this writes no file.

    Args:
        method: The method to adapt, in place.
        load_batch: Loads the images in a slice of the stream.
        scores: Receives the predictions. Its labels define the length of the stream.
        device: The device to run on.
        callbacks: Further callbacks. They run after `scores` and before the other built-in ones.
        loggers: Receive the curves and everything that the callbacks log.
        skip_stages: The stages of the method to leave out.
        trainer_config: The arguments of the `Trainer`. The default is `configs/trainer/default.yaml`.
        checkpoint_path: The checkpoint to resume from and to save to.
        input_fingerprint: Identifies the inputs of the stream in the checkpoint.
        chunk_size: The number of images to load at a time.
        groups_steps: Whether to run several steps of the method per batch of the `Trainer`, which saves its overhead.
            The predictions are the same, but the curves are measured up to one group later. This has no effect if a
            logger or a custom callback could observe the batches.

    Returns:
        The time, memory use and diagnostics of the stream.

    Raises:
        UserError: If `trainer_config` or `skip_stages` is invalid, or the checkpoint has another `input_fingerprint`.
        RuntimeError: If the loop ends before the last image.
    """
    num_images = len(scores.labels)
    group_size = _choose_group_size(method, num_images, callbacks, loggers) if groups_steps else 1
    if group_size > 1:
        callbacks = ()  # The module runs their stages.
    module = TTAModule(method.to(device), skip_stages=skip_stages, splits_batches=group_size > 1)
    monitor = Monitor(scores)
    all_callbacks = [scores, *callbacks, *monitor.callbacks, Progress(num_images)]
    if checkpoint_path is not None:
        # These component names are part of the file format.
        components: dict[str, Stateful] = {
            "method": method,
            "scores": scores,
            "monitor": monitor,
            "callbacks": CallbackStates(callbacks),
            "logged_values": module.epoch_values,
        }
        checkpoint = Checkpoint(checkpoint_path, input_fingerprint, components)
        checkpoint.restore()
        all_callbacks.append(checkpoint)

    if scores.seen_count < num_images:
        if trainer_config is None:
            trainer_config = read_yaml(CONFIG_DIRECTORY / "trainer/default.yaml")
        trainer = create_trainer(device, all_callbacks, loggers, **trainer_config)
        datamodule = StreamDataModule(
            load_batch,
            num_images=num_images,
            batch_size=group_size * method.batch_size,
            chunk_size=chunk_size,
            start_index=scores.seen_count,
        )
        with suppress_lightning_notices(), _propagate_interrupts(), torch.no_grad():
            trainer.test(module, datamodule=datamodule, verbose=False)
    if scores.seen_count != num_images:
        raise RuntimeError(f"the stream ended after {scores.seen_count} of its {num_images} images")
    return monitor


def _choose_group_size(
    method: Method, num_images: int, callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> int:
    """Return the number of the method's steps per batch of the `Trainer`, at most half a measurement interval."""
    if loggers or any(type(callback) not in (PrototypeUpdate, PriorUpdate) for callback in callbacks):
        return 1
    image_count = min(_MAX_IMAGES_PER_GROUP, num_images // (2 * MEASUREMENT_COUNT))
    return max(1, image_count // method.batch_size)


@contextmanager
def _propagate_interrupts() -> Iterator[None]:
    """Undo Lightning's conversion of SIGTERM into exit status 0, and of `KeyboardInterrupt` into `SystemExit`."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as system_exit:
        if isinstance(system_exit.__context__, KeyboardInterrupt):
            raise system_exit.__context__ from None
        raise
