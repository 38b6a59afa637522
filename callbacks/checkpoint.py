"""Periodic checkpoints, from which an interrupted stream or training resumes."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT

from ltta.callbacks.hooks import get_module
from ltta.errors import UserError
from ltta.methods.base import Method
from ltta.methods.state import restore_method_state, serialize_method_state
from ltta.utils.formats import Payload, StoredFormat
from ltta.utils.serialization import CorruptStateError, load_state, save_state

logger = logging.getLogger(__name__)

_MIN_SAVE_INTERVAL_SECONDS = 1.0
_COMPUTE_TO_SAVE_TIME_RATIO = 50


def _migrate_checkpoint_v1(payload: Payload) -> Payload:
    """Add the method's version header. Training checkpoints contain no method."""
    states = dict(payload["parts"])
    if "method" in states:
        states["method"] = {"format": 1, "state_dict": states["method"]}
    return {"inputs": payload["inputs"], "parts": states}


def _add_missing_states(states: Payload) -> Payload:
    """Add the components that version 1 and the initial layout of version 2 lack."""
    monitor_state = {"method_bytes": 0, **states.get("monitor", {})}
    return {"callbacks": {}, "logged_values": {}, **states, "monitor": monitor_state}


CHECKPOINT_FORMAT = StoredFormat(version=2, kind="checkpoint", migrations={1: _migrate_checkpoint_v1})


class Stateful(Protocol):
    """An object whose state can be saved and restored, such as a module, an optimizer or a callback."""

    def state_dict(self) -> Payload:
        """Return the state, as tensors and plain values."""

    def load_state_dict(self, state_dict: Payload, /) -> object:
        """Restore a state that `state_dict` returned."""


class CallbackStates:
    """The `state_dict()` of each of a user's callbacks, as one component of a checkpoint.

    States are stored by `state_key`, which the `Trainer` requires to be unique among stateful callbacks.
    """

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = {callback.state_key: callback for callback in callbacks}

    def state_dict(self) -> Payload:
        """Return the states of the callbacks that have one."""
        states = {key: callback.state_dict() for key, callback in self._callbacks.items()}
        return {key: state for key, state in states.items() if state}

    def load_state_dict(self, state_dict: Payload) -> None:
        """Restore a state that `state_dict` returned."""
        for key, callback in self._callbacks.items():
            if key in state_dict:
                callback.load_state_dict(state_dict[key])


class Checkpoint(Callback):
    """Saves the components' state between two batches of a test or training loop.

    It saves at most once per second, and less often if saving would take more than 2% of the time.
    It must be the last callback, so that all others have processed the batch.

    Args:
        path: The checkpoint file.
        input_fingerprint: Identifies the inputs. A checkpoint with another fingerprint is rejected.
        components: The objects to save, by the name under which each is stored.
    """

    def __init__(self, path: Path, input_fingerprint: str, components: Mapping[str, Stateful]) -> None:
        self._path = path
        self._input_fingerprint = input_fingerprint
        self._components = components
        self._next_save_time = 0.0
        self._is_restored = False

    def save(self) -> None:
        """Write the components' current state atomically."""
        states = {name: _serialize_component(component) for name, component in self._components.items()}
        save_state(self._path, CHECKPOINT_FORMAT, {"inputs": self._input_fingerprint, "parts": states})

    def restore(self) -> None:
        """Load the checkpoint into the components. A missing or corrupt checkpoint leaves them unchanged.

        Raises:
            UserError: If the checkpoint was computed from other inputs, or a later release wrote it.
        """
        if not self._path.exists():
            return
        try:
            payload = load_state(self._path, CHECKPOINT_FORMAT)
        except CorruptStateError:
            logger.warning(
                "The checkpoint %s is corrupt, or a state_dict() returned other objects than tensors and plain Python "
                "values; restarting from the first batch.",
                self._path,
            )
            return
        check_input_fingerprint(payload["inputs"], self._input_fingerprint, self._path.parent)
        states = _add_missing_states(payload["parts"])
        for name, component in self._components.items():
            _restore_component(component, states[name])
        self._is_restored = True

    @override
    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Callbacks commonly initialize their state, or change the method, in `on_test_start`. A resume undoes that.
        if self._is_restored:
            self.restore()
        self._schedule_first_save()

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._schedule_first_save()

    @override
    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: STEP_OUTPUT,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        # A resume after the last batch would have no loop to run, and so would skip the callbacks' final hooks.
        if self._is_save_due() and batch_idx + 1 < trainer.num_test_batches[0]:
            get_module(pl_module).flush_logs()
            self._save_and_schedule()

    @override
    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: STEP_OUTPUT, batch: object, batch_idx: int
    ) -> None:
        if self._is_save_due():
            self._save_and_schedule()

    def _schedule_first_save(self) -> None:
        self._next_save_time = time.monotonic() + _MIN_SAVE_INTERVAL_SECONDS

    def _is_save_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def _save_and_schedule(self) -> None:
        start_time = time.monotonic()
        self.save()
        save_seconds = time.monotonic() - start_time
        self._next_save_time = start_time + max(_MIN_SAVE_INTERVAL_SECONDS, _COMPUTE_TO_SAVE_TIME_RATIO * save_seconds)


def check_input_fingerprint(stored: str, current: str, directory: Path) -> None:
    """Raise `UserError` if the outputs in `directory` were computed from other inputs than the current ones."""
    if stored != current:
        raise UserError(
            f"{directory} was computed from other images, prompts, weights or precision than the current ones. "
            "Restore them, or choose a new output_dir."
        )


def _serialize_component(component: Stateful) -> Payload:
    if isinstance(component, Method):
        return serialize_method_state(component)
    return component.state_dict()


def _restore_component(component: Stateful, state: Payload) -> None:
    if isinstance(component, Method):
        restore_method_state(component, state)
    else:
        component.load_state_dict(state)
