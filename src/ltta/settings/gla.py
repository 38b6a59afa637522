"""The settings of a GLA experiment."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, StrictBool

from ltta.settings.validation import StrictModel

Count = Annotated[int, Field(ge=1, strict=True)]
ModelName = Literal[
    "linear_probe", "end_to_end", "prompt", "erm", "lws", "logit_adjustment", "balanced_softmax", "ballad"
]
OptimizerName = Literal["sgd", "adamw"]

GLA_GRID_FIELDS = frozenset({"models", "plain_ensembles", "transfer", "variants"})
"""The `gla.*` settings that select the jobs of a run, and change the result of none."""

_LONG_TAIL_CONFIG_V1 = {"optimizer": "sgd", "lr": 1.6e-3, "epochs": 50, "batch_size": 512, "class_balanced": False}
VERSION_1_RECIPES: dict[str, dict[str, Any]] = {
    "linear_probe": {"optimizer": "adamw", "lr": 1e-3, "epochs": 10, "batch_size": 512, "class_balanced": False},
    "end_to_end": {"optimizer": "adamw", "lr": 1e-5, "epochs": 10, "batch_size": 512, "class_balanced": False},
    "prompt": {
        "optimizer": "sgd",
        "lr_per_shot": 1e-4,
        "batch_size_per_shot": 32,
        "epochs_by_max_shots": {"1": 50, "4": 100, "16": 200},
        "large_dataset_min_classes": 1000,
        "large_dataset_epochs": 50,
    },
    "erm": _LONG_TAIL_CONFIG_V1,
    "balanced_softmax": _LONG_TAIL_CONFIG_V1,
    "lws": _LONG_TAIL_CONFIG_V1 | {"class_balanced": True},
    "ballad_contrastive": _LONG_TAIL_CONFIG_V1,
    "ballad_adapter": _LONG_TAIL_CONFIG_V1 | {"class_balanced": True},
}
"""The recipes of the runs with a version-1 config.yaml, which does not record them. These values never change."""

# The training stages of each model that is not trained by the one recipe with its own name.
_STAGE_NAMES_BY_MODEL = {
    "lws": {"erm", "lws"},
    "logit_adjustment": {"erm"},
    "ballad": {"ballad_contrastive", "ballad_adapter"},
}


class TrainingConfig(StrictModel):
    """The hyperparameters of one training stage.

    Attributes:
        optimizer: "sgd" has momentum 0.9, weight decay 5e-4 and one warm-up epoch. "adamw" has weight decay 0.1.
        lr: The initial learning rate of the cosine schedule.
        epochs: Number of passes over the training images.
        batch_size: The maximum batch size. Each epoch is divided into batches of nearly equal size.
        class_balanced: Sample all classes equally often, with replacement.
    """

    optimizer: OptimizerName
    lr: PositiveFloat
    epochs: Count
    batch_size: Count
    class_balanced: StrictBool = False

    def with_overrides(self, settings: GlaSettings) -> TrainingConfig:
        """Return a copy with those of `gla.lr`, `gla.epochs` and `gla.batch_size` that are set."""
        overrides = settings.model_dump(include={"lr", "epochs", "batch_size"}, exclude_none=True)
        return self.model_copy(update=overrides)


class PromptTrainingConfig(StrictModel):
    """The hyperparameters of prompt tuning, which depend on the number of shots and of classes.

    Attributes:
        optimizer: As in `TrainingConfig`.
        lr_per_shot: The learning rate, divided by the number of shots.
        batch_size_per_shot: The batch size, divided by the number of shots.
        epochs_by_max_shots: The number of epochs for up to each number of shots. The largest key caps the shots.
        large_dataset_min_classes: The number of classes from which `large_dataset_epochs` applies.
        large_dataset_epochs: The number of epochs on such datasets, for any number of shots.
    """

    optimizer: OptimizerName
    lr_per_shot: PositiveFloat
    batch_size_per_shot: Count
    epochs_by_max_shots: dict[PositiveInt, Count] = Field(min_length=1)  # JSON stores the keys as text
    large_dataset_min_classes: Count
    large_dataset_epochs: Count

    def resolve(self, *, shots: int | None, num_classes: int, num_images: int) -> TrainingConfig:
        """Compute the hyperparameters for `num_images` training images. `shots=None` counts as the maximum."""
        max_shots = max(self.epochs_by_max_shots)
        capped_shots = min(shots or max_shots, max_shots)
        batch_size = self.batch_size_per_shot * capped_shots
        # As in the official code, the learning rate is scaled up when the images do not fill one batch.
        lr = self.lr_per_shot * capped_shots * max(1, batch_size / num_images)
        epochs = self._get_epochs(capped_shots, num_classes)
        return TrainingConfig(optimizer=self.optimizer, lr=lr, epochs=epochs, batch_size=batch_size)

    def _get_epochs(self, shots: int, num_classes: int) -> int:
        if num_classes >= self.large_dataset_min_classes:
            return self.large_dataset_epochs
        shot_limit = min(limit for limit in self.epochs_by_max_shots if shots <= limit)
        return self.epochs_by_max_shots[shot_limit]


class TrainingConfigTable(StrictModel):
    """The `gla.recipes.*` config keys, from `configs/gla/recipes.yaml`: one entry per training stage."""

    linear_probe: TrainingConfig
    end_to_end: TrainingConfig
    prompt: PromptTrainingConfig
    erm: TrainingConfig
    balanced_softmax: TrainingConfig
    lws: TrainingConfig
    ballad_contrastive: TrainingConfig
    ballad_adapter: TrainingConfig


class GlaSettings(StrictModel):
    """The `gla.*` config keys. `configs/gla/common.yaml` has their defaults, and `docs/gla.md` describes each."""

    models: list[ModelName]
    encoder: Literal["tuned", "frozen"]
    plain_ensembles: StrictBool
    transfer: StrictBool
    prior_spread: Annotated[float, Field(gt=0)] | None
    imbalance: Annotated[float, Field(ge=1)]
    most_a_class: Count | None
    validation_a_class: Count
    lr: Annotated[float, Field(gt=0)] | None
    epochs: Count | None
    batch_size: Count | None
    ensemble_for: list[str]
    variants: dict[str, list[str]]
    recipes: TrainingConfigTable

    def dump_recipes(self, model_name: str) -> dict[str, Any]:
        """Return, as JSON values, the recipes of all the stages that train a model."""
        return self.recipes.model_dump(mode="json", include=_STAGE_NAMES_BY_MODEL.get(model_name, {model_name}))

    def tunes_encoder(self, model_name: str) -> bool:
        """Return whether the model updates the image encoder. `encoder` applies to the long-tail models only."""
        if model_name == "end_to_end":
            return True
        if model_name in ("linear_probe", "prompt"):
            return False
        return self.encoder == "tuned"
