"""The supervised stages of a GLA experiment: sampling labelled images, estimating priors and training models.

Each stage computes a result when it is first requested. No stage receives test images.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from lightning.pytorch.loggers import Logger
from safetensors.torch import load_file

from ltta.cache.file_hashes import hash_image_files
from ltta.callbacks.checkpoint import check_input_fingerprint
from ltta.data.dataset import ImageDataset
from ltta.data.label_prior import LabelPrior, load_prior
from ltta.encoders.prompts import format_templates
from ltta.errors import UserError
from ltta.experiment.grid import make_safe_file_name
from ltta.experiment.stream_factory import StreamFactory
from ltta.gla.classifiers import LinearHead
from ltta.gla.finetuning import ERM_BASED_MODELS, FineTuner, FineTuningResult, LabelledSamples
from ltta.gla.grid import TrainingSpec
from ltta.gla.model import ENCODER_FILE, MODEL_FILE, TrainedModel, load_trained_model, save_encoder
from ltta.gla.splits import Splits, sample_training_splits
from ltta.gla.training import TrainerComponents
from ltta.settings.gla import GlaSettings
from ltta.settings.run import RunSettings
from ltta.utils.file_io import atomic_write
from ltta.utils.hashing import compute_fingerprint

_WISE_FT_ENCODER_FILE = "averaged.safetensors"
_WISE_FT_INTERPOLATION_WEIGHT = 0.5


@dataclass(frozen=True, kw_only=True)
class TrainingSample:
    """The labelled images of one dataset, number of shots and seed, with a fingerprint of their content."""

    train: LabelledSamples
    validation: LabelledSamples
    fingerprint: str


class SamplingStage:
    """Samples the labelled images, and binds them to a backbone for the other two stages.

    Args:
        settings: The settings of the run.
        gla: The `gla.*` settings.
        splits: The splits of each training dataset, by dataset ID.
        streams: Provides the prompts and encoders.
    """

    def __init__(
        self, settings: RunSettings, gla: GlaSettings, splits: Mapping[str, Splits], streams: StreamFactory
    ) -> None:
        self._settings = settings
        self._gla = gla
        self._splits = splits
        self._streams = streams
        self._samples: dict[tuple[str, int | None, int], TrainingSample] = {}

    def get_class_names(self, spec: TrainingSpec) -> list[str]:
        """Return the classes of the training dataset, in label order."""
        return self._streams.datasets[spec.dataset_id].class_names

    def get_sample(self, spec: TrainingSpec) -> TrainingSample:
        """Return the training and validation images, which all backbones share. The first call hashes them."""
        key = (spec.dataset_id, spec.shots, spec.seed)
        if key not in self._samples:
            splits = sample_training_splits(self._splits[spec.dataset_id], self._gla, spec.shots, spec.seed)
            train = self._hash_images(splits.train)
            validation = self._hash_images(splits.validation)
            fingerprint = compute_fingerprint([_list_digests_and_labels(train), _list_digests_and_labels(validation)])
            self._samples[key] = TrainingSample(train=train, validation=validation, fingerprint=fingerprint)
        return self._samples[key]

    def create_fine_tuner(self, spec: TrainingSpec, loggers: Sequence[Logger] = ()) -> FineTuner:
        """Create the `FineTuner` for a backbone and sample. This encodes the prompts unless they are cached."""
        sample = self.get_sample(spec)
        dataset = self._streams.datasets[spec.dataset_id]
        pipeline = self._streams.create_default_pipeline(spec.backbone, spec.dataset_id)
        encoder = pipeline.batch_loader.encoder
        return FineTuner(
            settings=self._gla,
            task=pipeline.build_task(spec.seed),
            class_prompts=[prompts[0] for prompts in format_templates(dataset.class_names, dataset.templates)],
            encoder=encoder,
            create_tuned_encoder=partial(self._streams.pipelines.create_tuned_encoder, spec.backbone),
            transform_config=pipeline.batch_loader.transform_config,
            num_views=self._settings.views or 1,
            train_samples=sample.train,
            validation_samples=sample.validation,
            shots=spec.shots,
            input_fingerprint=compute_fingerprint(
                sample.fingerprint, pipeline.prompts, encoder.fingerprint, pipeline.logit_bias
            ),
            trainer_components=TrainerComponents(
                trainer=self._settings.trainer, callbacks=self._settings.callbacks, loggers=loggers
            ),
        )

    def make_artifact_name(self, spec: TrainingSpec, model_name: str | None = None) -> str:
        """Return the name under which the prior of `spec`, or its model `model_name`, is stored."""
        components = [self._streams.datasets[spec.dataset_id].name, spec.backbone]
        if model_name is not None:
            components.append(model_name)
        if spec.shots is not None:
            components.append(f"{spec.shots}shot")
        components.append(f"seed{spec.seed}")
        return make_safe_file_name(components)

    def _hash_images(self, dataset: ImageDataset) -> LabelledSamples:
        images = hash_image_files(dataset.paths, self._settings.cache_dir)
        return LabelledSamples(images=images, labels=torch.tensor(dataset.labels))


class PriorStage:
    """Estimates the pre-training label prior of each backbone, and saves it under `priors/`."""

    def __init__(self, settings: RunSettings, sampling: SamplingStage) -> None:
        self._settings = settings
        self._sampling = sampling
        self._priors: dict[TrainingSpec, LabelPrior] = {}

    def load_or_estimate_prior(self, spec: TrainingSpec) -> LabelPrior:
        """Return the prior in the `prior` setting if there is one, and otherwise estimate it once per process."""
        if self._settings.prior is not None:
            return load_prior(self._settings.prior)
        if spec not in self._priors:
            prior = self._sampling.create_fine_tuner(spec).estimate_prior(self._sampling.get_class_names(spec))
            prior.save(self._settings.output_dir / "priors" / f"{self._sampling.make_artifact_name(spec)}.json")
            self._priors[spec] = prior
        return self._priors[spec]

    def build_debiased_head(self, spec: TrainingSpec, prior_backbone: str | None = None) -> LinearHead:
        """Return the zero-shot head f_zs / T − π_p, with the prior of `prior_backbone` or else of `spec.backbone`."""
        prior = self.load_or_estimate_prior(replace(spec, backbone=prior_backbone or spec.backbone))
        logit_bias = torch.tensor(prior.compute_logit_bias(self._sampling.get_class_names(spec)))
        zero_shot_head = self._sampling.create_fine_tuner(spec).zero_shot_head
        return zero_shot_head.add_bias(logit_bias).scale(1 / prior.temperature)


class TrainingStage:
    """Trains each model once, and saves it under `models/` together with its debiased zero-shot head."""

    def __init__(self, settings: RunSettings, sampling: SamplingStage, priors: PriorStage) -> None:
        self._settings = settings
        self._sampling = sampling
        self._priors = priors
        self._errors_by_directory: dict[Path, UserError] = {}

    def load_or_train_model(self, spec: TrainingSpec, model_name: str, loggers: Sequence[Logger] = ()) -> TrainedModel:
        """Load a saved model, or else train and save it, resuming from its checkpoints and logging to `loggers`.

        A training that failed is not repeated for the other jobs that use its model. They get the same error.

        Raises:
            UserError: If training diverges, or the saved model or a checkpoint was trained on other inputs.
        """
        model_directory = self._get_model_directory(spec, model_name)
        if model_directory in self._errors_by_directory:
            raise self._errors_by_directory[model_directory]
        fine_tuner = self._sampling.create_fine_tuner(spec, loggers)
        if (model_directory / MODEL_FILE).exists():
            model = load_trained_model(model_directory)
            check_input_fingerprint(model.input_fingerprint, fine_tuner.input_fingerprint, model_directory)
            return model

        try:
            model = self._train_model(spec, model_name, fine_tuner)
        except UserError as error:
            # The original's traceback refers to the model and its optimizer state, which must be freed.
            self._errors_by_directory[model_directory] = UserError(str(error))
            raise
        model.save(model_directory)
        for checkpoint_path in model_directory.glob("checkpoint?.pt"):
            checkpoint_path.unlink()
        return model

    def get_encoder_path(self, spec: TrainingSpec, model_name: str) -> Path:
        """Return the weights file of a model that tunes the encoder."""
        return self._get_model_directory(spec, model_name) / ENCODER_FILE

    def save_wise_ft_encoder(self, spec: TrainingSpec, model_name: str) -> Path:
        """Save the mean of a trained model's image tower and the pretrained one, unless it exists; return its path."""
        path = self._get_model_directory(spec, model_name) / _WISE_FT_ENCODER_FILE
        if not path.exists():
            visual_state_dict = {
                key.removeprefix("visual."): tensor
                for key, tensor in load_file(self.get_encoder_path(spec, model_name)).items()
                if key.startswith("visual.")
            }
            backbone = self._sampling.create_fine_tuner(spec).encoder.backbone
            save_encoder(backbone, visual_state_dict, path, interpolation_weight=_WISE_FT_INTERPOLATION_WEIGHT)
        return path

    def _train_model(self, spec: TrainingSpec, model_name: str, fine_tuner: FineTuner) -> TrainedModel:
        erm = None
        if model_name in ERM_BASED_MODELS:
            erm = self._load_or_train_erm(spec)
            if erm.encoder_path is not None:
                # Each model directory must be self-contained, because `ltta label --model` takes only that.
                with atomic_write(self.get_encoder_path(spec, model_name)) as temporary_path:
                    shutil.copyfile(erm.encoder_path, temporary_path)

        result = fine_tuner.fine_tune(model_name, self._get_model_directory(spec, model_name), erm)
        return TrainedModel(
            backbone=spec.backbone,
            weights_sha256=fine_tuner.encoder.backbone.weights_sha256,
            class_names=self._sampling.get_class_names(spec),
            input_fingerprint=fine_tuner.input_fingerprint,
            tunes_encoder=result.encoder_path is not None,
            fine_tuned_head=result.head,
            training_bias=result.training_bias,
            temperature=fine_tuner.estimate_temperature(result),
            zero_shot_head=fine_tuner.zero_shot_head,
            debiased_zero_shot_head=self._priors.build_debiased_head(spec),
            losses=result.losses,
        )

    def _load_or_train_erm(self, spec: TrainingSpec) -> FineTuningResult:
        model = self.load_or_train_model(spec, "erm")
        return FineTuningResult(
            head=model.fine_tuned_head,
            encoder_path=self.get_encoder_path(spec, "erm") if model.tunes_encoder else None,
            training_bias=model.training_bias,
            losses=model.losses,
        )

    def _get_model_directory(self, spec: TrainingSpec, model_name: str) -> Path:
        return self._settings.output_dir / "models" / self._sampling.make_artifact_name(spec, model_name)


def _list_digests_and_labels(samples: LabelledSamples) -> tuple[list[str], list[int]]:
    return [image.digest for image in samples.images], samples.labels.tolist()
