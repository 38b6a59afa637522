"""Creating encoders and pipelines from runtime settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ltta.data.transforms import TransformConfig
from ltta.encoders.backbones import BackboneSpec, resolve_backbone
from ltta.encoders.image_encoder import ImageEncoder
from ltta.encoders.timm_backbones import resolve_auxiliary_encoder
from ltta.errors import UserError
from ltta.pipeline.batch_loader import BatchLoader
from ltta.pipeline.pipeline import Pipeline
from ltta.settings.run import RuntimeSettings
from ltta.utils.device import choose_device


class PipelineFactory:
    """Creates the pipelines of experiments, GLA and labelling, which share one encoder per model name.

    Args:
        runtime: The device, the precision and the cache directory.
        float64_methods: The names of the methods to run that need float64, which restricts the device.
        weights_path: A file that replaces the published weights of backbones, but not those of auxiliary encoders.
        cache_in_memory: Whether the shared encoders also keep embeddings in memory once they have been read.
        recorded_precisions: The precision in which a resumed run or state was computed, by the name of the backbone
            or auxiliary encoder. `precision=auto` keeps it on a CPU.

    Attributes:
        device: The device that `runtime.device` resolves to.

    Raises:
        UserError: If the device is unavailable.
    """

    def __init__(
        self,
        runtime: RuntimeSettings,
        *,
        float64_methods: Sequence[str] = (),
        weights_path: Path | None = None,
        cache_in_memory: bool = False,
        recorded_precisions: Mapping[str, str] | None = None,
    ) -> None:
        self.runtime = runtime
        self.device = choose_device(runtime.device, float64_methods)
        self._weights_path = weights_path
        self._cache_in_memory = cache_in_memory
        self._recorded_precisions = recorded_precisions or {}
        self._encoders: dict[str, ImageEncoder] = {}
        self._auxiliary_encoders: dict[str, ImageEncoder] = {}

    def get_encoder(self, backbone_name: str) -> ImageEncoder:
        """Return a backbone's shared image encoder. The first call downloads the weights if necessary."""
        if backbone_name not in self._encoders:
            backbone = resolve_backbone(backbone_name, self._weights_path)
            self._encoders[backbone_name] = self._create_shared_encoder(backbone)
        return self._encoders[backbone_name]

    def get_auxiliary_encoder(self, name: str) -> ImageEncoder | None:
        """Return the shared auxiliary encoder called `name`, or None if `name` is "none"."""
        if name == "none":
            return None
        if name not in self._auxiliary_encoders:
            backbone = resolve_auxiliary_encoder(name)
            self._auxiliary_encoders[name] = self._create_shared_encoder(backbone)
        return self._auxiliary_encoders[name]

    def create_tuned_encoder(self, backbone_name: str, weights_path: Path) -> ImageEncoder:
        """Create an unshared encoder with a backbone's architecture and the fine-tuned weights in `weights_path`.

        Raises:
            UserError: If `weights_path` does not exist.
        """
        if not weights_path.is_file():
            raise UserError(f"The tuned encoder {weights_path} is missing. Restore it, or train the model again.")
        pretrained_backbone = self.get_encoder(backbone_name).backbone
        # An experiment tunes many encoders and uses each once, so `auto` does not spend time and disk on checking them.
        tuned_backbone = replace(pretrained_backbone, weights_path=weights_path, validated_precisions=())
        return ImageEncoder(
            tuned_backbone, precision=self.runtime.precision, device=self.device, cache_dir=self.runtime.cache_dir
        )

    def create_pipeline(
        self,
        *,
        backbone_name: str,
        class_names: Sequence[str],
        prompts: Sequence[Sequence[str]],
        transform_config: TransformConfig,
        logit_bias: list[float] | None = None,
        auxiliary_encoder_name: str = "none",
        num_views: int = 1,
        needs: Sequence[str] = ("embeddings",),
    ) -> Pipeline:
        """Create a pipeline on the shared encoders, without loading a model.

        `Pipeline` and `BatchLoader` document the arguments that they take under the same names.
        """
        batch_loader = BatchLoader(
            encoder=self.get_encoder(backbone_name),
            auxiliary_encoder=self.get_auxiliary_encoder(auxiliary_encoder_name),
            transform_config=transform_config,
            num_views=num_views,
            needs=needs,
        )
        return Pipeline(batch_loader=batch_loader, class_names=class_names, prompts=prompts, logit_bias=logit_bias)

    def _create_shared_encoder(self, backbone: BackboneSpec) -> ImageEncoder:
        return ImageEncoder(
            backbone,
            precision=self.runtime.precision,
            device=self.device,
            cache_dir=self.runtime.cache_dir,
            cache_in_memory=self._cache_in_memory,
            recorded_precision=self._recorded_precisions.get(backbone.name),
        )
