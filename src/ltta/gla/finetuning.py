"""Fine-tuning of each GLA model on one sample of labelled images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.data.image_io import ImageRecord
from ltta.data.label_prior import LabelPrior
from ltta.data.transforms import TransformConfig
from ltta.encoders.image_encoder import EncodingRequest, ImageEncoder, precompute_embeddings
from ltta.encoders.preprocessing import read_pixels
from ltta.encoders.towers import ClipTowers
from ltta.gla.classifiers import (
    BalladAdapter,
    LinearHead,
    LinearProbe,
    LwsClassifier,
    PromptTunedClassifier,
    SecondStageClassifier,
    TrainableClassifier,
    build_zero_shot_head,
    contrastive_loss,
)
from ltta.gla.estimation import (
    compute_balanced_accuracy,
    compute_training_log_prior,
    estimate_log_prior,
    fit_temperature,
)
from ltta.gla.model import ENCODER_FILE, save_encoder
from ltta.gla.training import LossFunction, TrainerComponents, TrainingData, train_classifier
from ltta.methods.base import Task
from ltta.settings.gla import GlaSettings, TrainingConfig
from ltta.utils.batching import iterate_slices
from ltta.utils.ops import allow_tf32

ERM_BASED_MODELS = frozenset({"lws", "logit_adjustment"})
"""The models that start from the trained `erm` model."""

_FIRST_STAGE_CHECKPOINT = "checkpoint1.pt"
_SECOND_STAGE_CHECKPOINT = "checkpoint2.pt"
_TAU_CANDIDATES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)
_READ_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class LabelledSamples:
    """N images and their class indices, of shape (N,)."""

    images: list[ImageRecord]
    labels: Tensor


@dataclass(frozen=True)
class FineTuningResult:
    """A fine-tuned classifier, before calibration.

    Attributes:
        head: The classifier on the embeddings of the tuned encoder, or of the backbone if there is none.
        encoder_path: The weights of the tuned encoder, or None if the encoder was frozen.
        training_bias: The part of the training log prior π_s that remains in the logits of `head`, shape (C,).
            It is zero for the models that correct for class imbalance themselves.
        losses: The mean loss of each epoch, over all stages.
    """

    head: LinearHead
    encoder_path: Path | None
    training_bias: Tensor
    losses: list[float]


@dataclass(frozen=True, kw_only=True)
class FineTuner:
    """Trains models and estimates priors for one backbone and one labelled sample. It never receives test images.

    Attributes:
        settings: The `gla.*` settings.
        task: The zero-shot text embeddings, the towers and the seed.
        class_prompts: One prompt per class, from the dataset's first template.
        encoder: The frozen backbone.
        create_tuned_encoder: Creates an encoder from the path of tuned backbone weights.
        transform_config: How images are decoded and augmented.
        num_views: Number of cached views per training image, for training on a frozen encoder.
        train_samples: The training images.
        validation_samples: The images on which temperatures, priors and τ are fitted.
        shots: Number of training images per class, or None if this is not a few-shot experiment.
        input_fingerprint: Identifies the images, prompts and weights. A checkpoint with another one is rejected.
        trainer_components: The trainer arguments, callbacks and loggers of each training stage.
    """

    settings: GlaSettings
    task: Task
    class_prompts: list[str]
    encoder: ImageEncoder
    create_tuned_encoder: Callable[[Path], ImageEncoder]
    transform_config: TransformConfig
    num_views: int
    train_samples: LabelledSamples
    validation_samples: LabelledSamples
    shots: int | None
    input_fingerprint: str
    trainer_components: TrainerComponents | None = None

    @cached_property
    def zero_shot_head(self) -> LinearHead:
        """The zero-shot classifier."""
        return build_zero_shot_head(self.task.text_embeddings, self.task.logit_scale)

    @cached_property
    def training_log_prior(self) -> Tensor:
        """The log class frequencies π_s of the training images, shape (C,)."""
        return compute_training_log_prior(self.train_samples.labels, num_classes=len(self.task.text_embeddings))

    def estimate_prior(self, class_names: list[str]) -> LabelPrior:
        """Estimate the temperature and the pre-training label prior π_p of the zero-shot classifier.

        It uses the validation images. A few-shot experiment adds the training images, on which the zero-shot
        classifier was not trained either.
        """
        subsets = [self.validation_samples]
        if self.shots:
            subsets.append(self.train_samples)
        logits = torch.cat([self._compute_logits(self.zero_shot_head, samples) for samples in subsets])
        labels = torch.cat([samples.labels for samples in subsets])

        temperature = fit_temperature(logits, labels)
        log_prior = estimate_log_prior(logits / temperature, labels, prior_std=self.settings.prior_spread or math.inf)
        return LabelPrior(
            backbone=self.encoder.backbone.name,
            temperature=temperature,
            class_names=class_names,
            log_prior=log_prior.tolist(),
        )

    def estimate_temperature(self, result: FineTuningResult) -> float:
        """Fit the temperature of a fine-tuned model on the validation images, after removing its training bias."""
        logits = self._compute_logits(result.head, self.validation_samples, result.encoder_path)
        return fit_temperature(logits - result.training_bias, self.validation_samples.labels)

    def fine_tune(
        self, model_name: str, model_directory: Path, erm: FineTuningResult | None = None
    ) -> FineTuningResult:
        """Train a model, resuming from any checkpoints in `model_directory`.

        Args:
            model_name: An entry of `gla.models`.
            model_directory: Receives the checkpoints, and the encoder if this model tunes one.
            erm: The trained `erm` model, which those in `ERM_BASED_MODELS` require. Their result refers to its
                encoder file.

        Raises:
            UserError: If training diverges, or a checkpoint has another `input_fingerprint`.
        """
        if model_name in ERM_BASED_MODELS:
            if erm is None:
                raise ValueError(f"model_name={model_name!r} requires the trained ERM model, but erm=None.")
            if model_name == "lws":
                return self._train_lws(model_directory, erm)
            return self._apply_logit_adjustment(erm)

        training_functions = {
            "linear_probe": self._train_linear_probe,
            "end_to_end": self._train_end_to_end,
            "prompt": self._train_prompt,
            "erm": self._train_erm,
            "balanced_softmax": self._train_balanced_softmax,
            "ballad": self._train_ballad,
        }
        return training_functions[model_name](model_directory)

    def _train_linear_probe(self, directory: Path) -> FineTuningResult:
        return self._train_first_stage(self._create_linear_probe(), self.settings.recipes.linear_probe, directory)

    def _train_end_to_end(self, directory: Path) -> FineTuningResult:
        towers = self._load_towers_if_tuned("end_to_end")
        return self._train_first_stage(self._create_linear_probe(), self.settings.recipes.end_to_end, directory, towers)

    def _train_prompt(self, directory: Path) -> FineTuningResult:
        classifier = PromptTunedClassifier(self.task.towers(None), self.class_prompts, self.task.logit_scale)
        config = self.settings.recipes.prompt.resolve(
            shots=self.shots, num_classes=len(self.class_prompts), num_images=len(self.train_samples.labels)
        )
        return self._train_first_stage(classifier, config, directory)

    def _train_erm(self, directory: Path) -> FineTuningResult:
        """Train by empirical risk minimization: cross-entropy without any correction for imbalance."""
        towers = self._load_towers_if_tuned("erm")
        return self._train_first_stage(self._create_linear_probe(), self.settings.recipes.erm, directory, towers)

    def _train_balanced_softmax(self, directory: Path) -> FineTuningResult:
        """Train with the training log prior added to the logits, so that the head does not learn it."""

        def balanced_softmax_loss(logits: Tensor, labels: Tensor) -> Tensor:
            return F.cross_entropy(logits + self.training_log_prior.to(logits.device), labels)

        result = self._train_first_stage(
            self._create_linear_probe(),
            self.settings.recipes.balanced_softmax,
            directory,
            towers=self._load_towers_if_tuned("balanced_softmax"),
            loss_function=balanced_softmax_loss,
        )
        return replace(result, training_bias=torch.zeros_like(self.training_log_prior))

    def _train_ballad(self, directory: Path) -> FineTuningResult:
        """Tune both towers (or a probe, if they are frozen) with the contrastive loss, and then an adapter."""
        towers = self._load_towers_if_tuned("ballad")
        classifier: TrainableClassifier
        if towers is None:
            classifier = self._create_linear_probe()
        else:
            classifier = PromptTunedClassifier(towers, self.class_prompts, self.task.logit_scale, tune_text_tower=True)
        first_stage = self._train_first_stage(
            classifier, self.settings.recipes.ballad_contrastive, directory, towers, loss_function=contrastive_loss
        )
        adapter = BalladAdapter(first_stage.head)
        return self._train_second_stage(adapter, self.settings.recipes.ballad_adapter, directory, first_stage)

    def _train_lws(self, directory: Path, erm: FineTuningResult) -> FineTuningResult:
        return self._train_second_stage(LwsClassifier(erm.head), self.settings.recipes.lws, directory, erm)

    def _apply_logit_adjustment(self, erm: FineTuningResult) -> FineTuningResult:
        """Subtract τ times the training log prior, for the τ with the best balanced validation accuracy."""
        logits = self._compute_logits(erm.head, self.validation_samples, erm.encoder_path)

        def score_tau(tau: float) -> tuple[float, float]:
            adjusted_logits = logits - tau * self.training_log_prior
            accuracy = compute_balanced_accuracy(adjusted_logits, self.validation_samples.labels)
            # Ties go to the τ that is closest to 1.
            return accuracy, -abs(tau - 1)

        best_tau = max(_TAU_CANDIDATES, key=score_tau)
        head = erm.head.add_bias(-best_tau * self.training_log_prior)
        return replace(erm, head=head, training_bias=torch.zeros_like(self.training_log_prior))

    def _create_linear_probe(self) -> LinearProbe:
        return LinearProbe(self.task.text_embeddings, self.task.logit_scale)

    def _load_towers_if_tuned(self, model_name: str) -> ClipTowers | None:
        return self.task.towers(None) if self.settings.tunes_encoder(model_name) else None

    def _train_first_stage(
        self,
        classifier: TrainableClassifier,
        config: TrainingConfig,
        directory: Path,
        towers: ClipTowers | None = None,
        loss_function: LossFunction = F.cross_entropy,
    ) -> FineTuningResult:
        """Train on cached embeddings or, with `towers`, on pixels, tuning and saving the image tower too."""
        if towers is None:
            data = self._load_cached_training_data(encoder_path=None)
        else:
            classifier.attach_image_tower(towers)
            data = TrainingData(labels=self.train_samples.labels, load_inputs=self._load_augmented_pixels)
        head, losses = self._train(classifier, data, config, directory / _FIRST_STAGE_CHECKPOINT, loss_function)

        encoder_path = None
        if towers is not None:
            encoder_path = directory / ENCODER_FILE
            save_encoder(self.encoder.backbone, towers.visual.state_dict(), encoder_path)
        return FineTuningResult(
            head=head, encoder_path=encoder_path, training_bias=self.training_log_prior, losses=losses
        )

    def _train_second_stage(
        self, classifier: SecondStageClassifier, config: TrainingConfig, directory: Path, first_stage: FineTuningResult
    ) -> FineTuningResult:
        """Train on the embeddings of the first stage's encoder, to remove the first stage's training bias."""
        data = self._load_cached_training_data(first_stage.encoder_path)
        head, losses = self._train(classifier, data, config, directory / _SECOND_STAGE_CHECKPOINT, F.cross_entropy)
        return FineTuningResult(
            head=head,
            encoder_path=first_stage.encoder_path,
            training_bias=torch.zeros_like(self.training_log_prior),
            losses=first_stage.losses + losses,
        )

    def _train(
        self,
        classifier: TrainableClassifier,
        data: TrainingData,
        config: TrainingConfig,
        checkpoint_path: Path,
        loss_function: LossFunction,
    ) -> tuple[LinearHead, list[float]]:
        with allow_tf32(self.encoder.precision != "fp32"):
            return train_classifier(
                classifier,
                data,
                config.with_overrides(self.settings),
                checkpoint_path=checkpoint_path,
                input_fingerprint=self.input_fingerprint,
                device=self.encoder.device,
                seed=self.task.seed,
                loss_function=loss_function,
                trainer_components=self.trainer_components,
            )

    def _compute_logits(self, head: LinearHead, samples: LabelledSamples, encoder_path: Path | None = None) -> Tensor:
        """Compute the logits of the unaugmented images, shape (N, C)."""
        return head(self._load_embeddings(samples, encoder_path, num_views=1)[:, 0])

    def _load_embeddings(self, samples: LabelledSamples, encoder_path: Path | None, num_views: int) -> Tensor:
        """Load embeddings of shape (N, num_views, D), from the tuned encoder at `encoder_path` or the backbone."""
        encoder = self.encoder if encoder_path is None else self.create_tuned_encoder(encoder_path)
        precompute_embeddings([EncodingRequest(encoder, num_views)], samples.images, self.transform_config)
        chunks = [
            encoder.get_embeddings(samples.images[chunk_slice], num_views, self.transform_config)
            for chunk_slice in iterate_slices(len(samples.images), _READ_CHUNK_SIZE)
        ]
        return torch.cat(chunks)

    def _load_cached_training_data(self, encoder_path: Path | None) -> TrainingData:
        """Load the training embeddings. Each image cycles through its views, one per epoch."""
        embeddings = self._load_embeddings(self.train_samples, encoder_path, self.num_views)

        def select_embeddings(image_indices: Tensor, epoch: int) -> Tensor:
            view_indices = (image_indices + epoch) % self.num_views
            return embeddings[image_indices, view_indices]

        return TrainingData(labels=self.train_samples.labels, load_inputs=select_embeddings)

    def _load_augmented_pixels(self, image_indices: Tensor, epoch: int) -> Tensor:
        """Load a new augmented view of each image in each epoch. View 0, the unaugmented image, is skipped."""
        images = [self.train_samples.images[index] for index in image_indices.tolist()]
        return read_pixels(images, [1 + epoch], self.transform_config, self.encoder.backbone.resize_config)[:, 0]
