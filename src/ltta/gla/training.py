"""Training of a classifier with Lightning, resumable at any step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn
from torch.nn import functional as F

from ltta.callbacks.checkpoint import CallbackStates, Checkpoint, Stateful
from ltta.errors import UserError
from ltta.experiment.instantiation import create_callbacks
from ltta.experiment.trainer import create_trainer, suppress_lightning_notices
from ltta.gla.classifiers import LinearHead, TrainableClassifier
from ltta.gla.estimation import compute_class_balanced_weights
from ltta.settings.gla import OptimizerName, TrainingConfig
from ltta.settings.lightning import TARGET_KEY, ComponentConfig
from ltta.utils.logging import create_progress_bar

type LossFunction = Callable[[Tensor, Tensor], Tensor]
"""Maps logits of shape (N, C) and labels of shape (N,) to a scalar loss."""

_WARMUP_LEARNING_RATE = 1e-5
_SGD_MOMENTUM = 0.9
_SGD_WEIGHT_DECAY = 5e-4
_ADAMW_WEIGHT_DECAY = 0.1
# The gradient of CLIP's pretrained RN50 has a norm of about 1,000, so unclipped SGD diverges within a few steps.
# With a limit of 1, the loss stays finite but is higher than with a frozen tower.
_MAX_TOWER_GRADIENT_NORM = 0.1
# The recipe defines the training loop, so arguments such as `max_steps` and `gradient_clip_val` are not passed on.
_TRAINER_KEYS = (TARGET_KEY, "precision", "plugins", "profiler", "deterministic", "detect_anomaly")
_TRAINING_HOOK_PREFIXES = ("on_fit_", "on_train_", "on_before_", "on_after_")

# The current name of each tensor or submodule of `FineTuningModule` in a version-1 checkpoint. No current name is also
# a version-1 name, so the table can be applied to a state dict of either version.
_VERSION_1_KEYS = {
    "done": "completed_steps",
    "losses": "epoch_losses",
    "learner.weights": "classifier.weight",
    "learner.offsets": "classifier.bias",
    "learner.scales": "classifier.class_scales",
    "learner.mixing": "classifier.adapter_weight",
    "learner.shift": "classifier.adapter_bias",
    "learner.residual": "classifier.token_residual",
    "learner.visual": "classifier.visual",
    "learner.transformer": "classifier.text_transformer",
}


@dataclass(frozen=True)
class TrainingData:
    """The labels of the training images, and access to their inputs.

    Attributes:
        labels: Shape (N,).
        load_inputs: Maps the image indices of a batch and the epoch to the batch's embeddings or pixels.
    """

    labels: Tensor
    load_inputs: Callable[[Tensor, int], Tensor]


@dataclass(frozen=True, kw_only=True)
class TrainerComponents:
    """The run's Lightning settings, as far as they apply to training.

    Attributes:
        trainer: The `trainer` setting.
        callbacks: The `callbacks` setting. Those with a training hook are created anew for each stage.
        loggers: The loggers of the job that requested the model. They receive `train/loss` after each epoch.
    """

    trainer: ComponentConfig = field(default_factory=dict)
    callbacks: Mapping[str, ComponentConfig] = field(default_factory=dict)
    loggers: Sequence[Logger] = ()


class FineTuningModule(LightningModule):
    """Trains a classifier with a cosine learning rate schedule.

    Lightning sees all epochs as a single one. The batch and the learning rate of a step depend only on the seed and
    `completed_steps`, so the state dicts of this module and its optimizer suffice to resume.

    Attributes:
        completed_steps: Number of optimizer steps so far, a scalar.
        epoch_losses: The mean loss of each epoch, shape (epochs,).
    """

    completed_steps: Tensor
    epoch_losses: Tensor

    def __init__(
        self,
        classifier: TrainableClassifier,
        data: TrainingData,
        config: TrainingConfig,
        *,
        loss_function: LossFunction,
        seed: int,
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self._data = data
        self._config = config
        self._loss_function = loss_function
        self._seed = seed
        self._steps_per_epoch = math.ceil(len(data.labels) / config.batch_size)
        self.register_buffer("epoch_losses", torch.zeros(config.epochs))
        self.register_buffer("completed_steps", torch.tensor(0))
        self.optimizer = _create_optimizer(config.optimizer, classifier)
        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in classifier.modules())
        self._clips_tower_gradients = config.optimizer == "sgd" and has_batch_norm
        self.register_load_state_dict_pre_hook(_rename_version_1_keys)

    @property
    def total_steps(self) -> int:
        """Number of optimizer steps in all epochs."""
        return self._steps_per_epoch * self._config.epochs

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    @override
    def train_dataloader(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and labels of the remaining steps."""
        first_epoch, completed_batch_count = divmod(int(self.completed_steps), self._steps_per_epoch)
        for epoch in range(first_epoch, self._config.epochs):
            batches = self._sample_batch_indices(epoch)
            if epoch == first_epoch:
                batches = batches[completed_batch_count:]
            for image_indices in batches:
                yield self._data.load_inputs(image_indices, epoch), self._data.labels[image_indices]

    @override
    def on_train_start(self) -> None:
        # In eval mode, batch normalization layers keep their pretrained statistics.
        self.classifier.eval()
        self._progress_bar = create_progress_bar(
            "Training", self.total_steps, "step", initial=int(self.completed_steps)
        )

    @override
    def on_train_batch_start(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self.optimizer.param_groups[0]["lr"] = self._compute_learning_rate(int(self.completed_steps))

    @override
    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        inputs, labels = batch
        loss = self._loss_function(self.classifier(inputs), labels)
        if not loss.isfinite():
            raise UserError(f"Training diverged with a learning rate of {self._config.lr:g}. Lower gla.lr.")
        epoch = self.completed_steps // self._steps_per_epoch
        self.epoch_losses[epoch] += loss.detach() / self._steps_per_epoch
        self.completed_steps += 1
        self._progress_bar.update()
        if self.completed_steps % self._steps_per_epoch == 0:
            metrics = {"train/epoch": float(epoch), "train/loss": float(self.epoch_losses[epoch])}
            for logger in self.loggers:
                logger.log_metrics(metrics, step=int(self.completed_steps))
        return loss

    @override
    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Each tower is clipped separately, so that the image tower's norm does not scale down the other gradients.
        if self._clips_tower_gradients:
            for tower in self.classifier.get_tuned_towers():
                nn.utils.clip_grad_norm_(tower.parameters(), _MAX_TOWER_GRADIENT_NORM)

    @override
    def on_train_end(self) -> None:
        self._progress_bar.close()

    def _sample_batch_indices(self, epoch: int) -> Sequence[Tensor]:
        """Return the image indices of each batch of `epoch`."""
        generator = np.random.default_rng([self._seed, epoch])
        num_images = len(self._data.labels)
        if self._config.class_balanced:
            probabilities = compute_class_balanced_weights(self._data.labels).numpy()
            indices = generator.choice(num_images, size=num_images, p=probabilities)
        else:
            indices = generator.permutation(num_images)
        return torch.from_numpy(indices).tensor_split(self._steps_per_epoch)

    def _compute_learning_rate(self, step: int) -> float:
        config = self._config
        learning_rate = config.lr * (1 + math.cos(math.pi * step / self.total_steps)) / 2
        is_warmup = config.optimizer == "sgd" and config.epochs > 1 and step < self._steps_per_epoch
        if is_warmup:
            return min(learning_rate, _WARMUP_LEARNING_RATE)
        return learning_rate


def train_classifier(
    classifier: TrainableClassifier,
    data: TrainingData,
    config: TrainingConfig,
    *,
    checkpoint_path: Path,
    input_fingerprint: str,
    device: torch.device,
    seed: int,
    loss_function: LossFunction = F.cross_entropy,
    trainer_components: TrainerComponents | None = None,
) -> tuple[LinearHead, list[float]]:
    """Train `classifier` in place, resuming from `checkpoint_path` if that file exists.

    Returns:
        The trained head, on the CPU, and the mean loss of each epoch.

    Raises:
        UserError: If the loss is not finite, or the checkpoint has another `input_fingerprint`.
    """
    module = FineTuningModule(classifier.to(device), data, config, loss_function=loss_function, seed=seed)
    trainer_components = trainer_components or TrainerComponents()
    callbacks = list(filter(_has_training_hook, create_callbacks(trainer_components.callbacks)))
    # These component names are part of the file format.
    components: dict[str, Stateful] = {"module": module, "optimiser": module.optimizer}
    if callbacks:
        components["callbacks"] = CallbackStates(callbacks)
    checkpoint = Checkpoint(checkpoint_path, input_fingerprint, components)
    checkpoint.restore()
    if module.completed_steps < module.total_steps:
        arguments = {key: value for key, value in trainer_components.trainer.items() if key in _TRAINER_KEYS}
        trainer = create_trainer(
            device,
            [*callbacks, checkpoint],
            trainer_components.loggers,
            max_epochs=1,
            default_root_dir=str(checkpoint_path.parent),
            **arguments,
        )
        with suppress_lightning_notices(), torch.enable_grad():
            trainer.fit(module)

    # Lightning moves the module to the CPU after `fit`, but not the tensors that it does not register.
    classifier.to(device)
    with torch.no_grad():
        head = classifier.compute_head()
    cpu_head = LinearHead(weight=head.weight.detach().cpu(), bias=head.bias.detach().cpu())
    return cpu_head, module.epoch_losses.tolist()


def _has_training_hook(callback: Callback) -> bool:
    """Return whether `callback` overrides a hook of the fit loop. The `setup` of any other may require a method."""
    hook_names = [name for name in vars(Callback) if name.startswith(_TRAINING_HOOK_PREFIXES)]
    return any(getattr(type(callback), name) is not getattr(Callback, name) for name in hook_names)


def _create_optimizer(name: OptimizerName, classifier: TrainableClassifier) -> torch.optim.Optimizer:
    """Create the optimizer. Its learning rate is set before each step."""
    parameters = [parameter for parameter in classifier.parameters() if parameter.requires_grad]
    if name == "adamw":
        return torch.optim.AdamW(parameters, weight_decay=_ADAMW_WEIGHT_DECAY)
    return torch.optim.SGD(parameters, momentum=_SGD_MOMENTUM, weight_decay=_SGD_WEIGHT_DECAY)


def _rename_version_1_keys(module: nn.Module, state_dict: dict[str, Tensor], *hook_arguments: object) -> None:
    """Apply `_VERSION_1_KEYS` in place, as a `load_state_dict` pre-hook."""
    for key in list(state_dict):
        for old_name, new_name in _VERSION_1_KEYS.items():
            if key == old_name or key.startswith(f"{old_name}."):
                state_dict[new_name + key.removeprefix(old_name)] = state_dict.pop(key)
