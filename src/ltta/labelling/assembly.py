"""Construction of the encoders and the method that a `LabellerConfig` describes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from ltta.data.transforms import TransformConfig
from ltta.encoders.backbones import BackboneSpec
from ltta.errors import UserError
from ltta.labelling.config import LabellerConfig
from ltta.methods.base import Method, Task
from ltta.pipeline.factory import PipelineFactory
from ltta.pipeline.pipeline import Pipeline
from ltta.settings.method import MethodSettings
from ltta.settings.run import RuntimeSettings
lazy from ltta.gla.model import ENCODER_FILE, FrozenClassifier, TrainedModel, load_trained_model


@dataclass(frozen=True, kw_only=True)
class Components:
    """The parts of a labeller that do not change as it adapts.

    Attributes:
        pipeline: Converts image files to batches, and prompts to text embeddings.
        method_settings: The adaptation method to build.
        trained_model: A model trained by a GLA experiment. If set, it replaces the adaptation method.
    """

    pipeline: Pipeline
    method_settings: MethodSettings
    trained_model: TrainedModel | None

    def without_auxiliary_encoder(self) -> Self:
        """Return a copy whose batches and method use only the backbone."""
        return replace(self, pipeline=self.pipeline.with_auxiliary_encoder(None))

    def with_classes(self, config: LabellerConfig) -> Self:
        """Return a copy with the classes, prompts, prior and mode of `config`, which shares the loaded encoders."""
        pipeline = replace(
            self.pipeline,
            class_names=config.class_names,
            prompts=config.prompts,
            logit_bias=config.logit_bias,
            open_set=not config.closed_set,
        )
        return replace(self, pipeline=pipeline)

    def get_precisions(self) -> dict[str, str]:
        """Return the precision of each pretrained encoder, by its name."""
        batch_loader = self.pipeline.batch_loader
        # A fine-tuned encoder has the name of its backbone, whose entry replaces it.
        encoders = (batch_loader.auxiliary_encoder, batch_loader.encoder)
        return {encoder.backbone.name: encoder.precision for encoder in encoders if encoder is not None}

    def build_method(self) -> Method:
        """Build the method in its initial state, on the device of the encoders."""
        if self.trained_model is None:
            method = self.pipeline.build_method(self.method_settings)
        else:
            method = _build_gla_ensemble(self.trained_model)
        return method.to(self.pipeline.batch_loader.encoder.device)


def assemble_components(
    config: LabellerConfig,
    runtime: RuntimeSettings,
    recorded_precisions: Mapping[str, str] | None,
    *,
    cache_in_memory: bool = False,
) -> Components:
    """Create the components that `config` describes. The encoders load their weights on first use.

    `PipelineFactory` documents `recorded_precisions` and `cache_in_memory`.

    Raises:
        UserError: If a file is missing, or if the backbone's weights differ from those recorded in `config`.
    """
    settings = config.method_settings
    settings.check_runs_without_labels()
    float64_methods = [settings.display_name] if settings.needs_float64 else []
    factory = PipelineFactory(
        runtime,
        float64_methods=float64_methods,
        weights_path=config.weights_path,
        cache_in_memory=cache_in_memory,
        recorded_precisions=recorded_precisions,
    )
    _verify_weights(factory.get_encoder(config.backbone_name).backbone, config)

    pipeline = factory.create_pipeline(
        backbone_name=config.backbone_name,
        class_names=config.class_names,
        prompts=config.prompts,
        transform_config=TransformConfig(
            is_custom=True, augment=settings.augment, framing=config.framing, reject_blank=True
        ),
        logit_bias=config.logit_bias,
        auxiliary_encoder_name=settings.partner,
        num_views=settings.views,
        needs=settings.needs,
    )
    pipeline = replace(pipeline, open_set=not config.closed_set)
    if config.model_directory is None:
        return Components(pipeline=pipeline, method_settings=settings, trained_model=None)

    trained_model = load_trained_model(config.model_directory)
    if trained_model.tunes_encoder:
        # `FrozenClassifier` takes the fine-tuned encoder's embeddings in place of an auxiliary encoder's.
        tuned_encoder = factory.create_tuned_encoder(config.backbone_name, config.model_directory / ENCODER_FILE)
        pipeline = pipeline.with_auxiliary_encoder(tuned_encoder)
    return Components(pipeline=pipeline, method_settings=settings, trained_model=trained_model)


def _verify_weights(backbone: BackboneSpec, config: LabellerConfig) -> None:
    if config.weights_sha256 is not None and backbone.weights_sha256 != config.weights_sha256:
        raise UserError(
            f"Weights mismatch for backbone={config.backbone_name!r}: expected SHA-256 {config.weights_sha256[:12]}, "
            f"but {backbone.weights_path} has {backbone.weights_sha256[:12]}. Restore the original weights file."
        )


def _build_gla_ensemble(model: TrainedModel) -> Method:
    # The weights of the zero-shot head already include the logit scale.
    task = Task(text_embeddings=model.zero_shot_head.weight, logit_scale=1)
    backbone_head, tuned_head = model.get_heads("gla")
    return FrozenClassifier(task, backbone_head=backbone_head, tuned_head=tuned_head)
