"""Construction of a run's streams from datasets, prompts and encoders that are each loaded once."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch

from ltta.cache.file_hashes import hash_image_files
from ltta.data.dataset import ImageDataset
from ltta.data.image_io import ImageRecord
from ltta.data.label_prior import load_prior
from ltta.data.registry import format_download_command, load_dataset_registry
from ltta.data.stream_sampler import StreamSampler, load_required_dataset
from ltta.data.stream_sampling import SampledStream
from ltta.data.transforms import TransformConfig
from ltta.encoders.prompts import Prompts, build_prompts
from ltta.errors import UserError
from ltta.experiment.grid import StreamSpec
from ltta.experiment.stream import Stream
from ltta.pipeline.factory import PipelineFactory
from ltta.pipeline.pipeline import Pipeline
from ltta.settings.method import MethodSettings
from ltta.settings.run import RunSettings
from ltta.utils.hashing import compute_fingerprint

logger = logging.getLogger(__name__)


class StreamFactory:
    """Builds the streams of one run. The constructor validates all inputs, before any image is encoded.

    Args:
        settings: The settings of the run.
        pipelines: Provides the device and the encoders.
        datasets: The datasets to sample from, by `StreamSpec.dataset_id`.
        specs: All streams that will be requested. Their images are hashed now.
        prompt_kinds: The value of the `prompts` setting for each dataset.
        auxiliary_encoder_names: The auxiliary encoders of the run's methods; may include "none".
        sampling_seed: If set, it replaces each stream's own seed when its images are sampled.

    Raises:
        UserError: If two datasets have the same name, or an image, an order file, another domain, the prior or model
            weights cannot be read.
    """

    def __init__(
        self,
        settings: RunSettings,
        pipelines: PipelineFactory,
        *,
        datasets: Mapping[str, ImageDataset],
        specs: Sequence[StreamSpec],
        prompt_kinds: Mapping[str, str],
        auxiliary_encoder_names: Collection[str] = (),
        sampling_seed: int | None = None,
    ) -> None:
        _check_unique_names(datasets.values())
        self.pipelines = pipelines
        self.datasets = datasets
        self._settings = settings
        self._sampling_seed = sampling_seed
        self._prompts = {key: build_prompts(dataset, prompt_kinds[key]) for key, dataset in datasets.items()}
        self._logit_biases = _compute_logit_biases(settings.prior, datasets)
        load_other_dataset = cache(partial(load_required_dataset, data_root=settings.data_root, split=settings.split))
        self._samplers = {key: StreamSampler(key, dataset, load_other_dataset) for key, dataset in datasets.items()}
        self._images = self._hash_images(specs)

        self._encoders = {name: pipelines.get_encoder(name) for name in sorted(settings.backbones)}
        self._auxiliary_encoders = {}
        for name in sorted(auxiliary_encoder_names):
            auxiliary_encoder = pipelines.get_auxiliary_encoder(name)
            if auxiliary_encoder is not None:
                self._auxiliary_encoders[name] = auxiliary_encoder

        for dataset_id in datasets:
            self._warn_about_protocol_deviations(dataset_id, prompt_kinds[dataset_id])

    def get_encoder_metadata(self) -> dict[str, dict[str, str]]:
        """Return the weights and precision of each backbone and auxiliary encoder, by name."""
        encoders = self._encoders | self._auxiliary_encoders
        return {name: encoder.get_metadata() for name, encoder in encoders.items()}

    def create_default_pipeline(self, backbone_name: str, dataset_id: str) -> Pipeline:
        """Create a pipeline with the run's prompts, one view per image and no auxiliary encoder."""
        dataset = self.datasets[dataset_id]
        return self.pipelines.create_pipeline(
            backbone_name=backbone_name,
            class_names=dataset.class_names,
            prompts=self._prompts[dataset_id].class_prompts,
            transform_config=TransformConfig(is_custom=dataset.is_custom),
            logit_bias=self._logit_biases.get(dataset_id),
        )

    def build_default_stream(self, spec: StreamSpec, training_fingerprint: str) -> Stream:
        """Build a stream with the default pipeline, for a classifier trained on `training_fingerprint`'s images."""
        pipeline = self.create_default_pipeline(spec.backbone, spec.dataset_id)
        return self._build_stream(spec, self._prompts[spec.dataset_id], pipeline, training_fingerprint)

    def build_method_stream(self, spec: StreamSpec, method: MethodSettings, num_views: int) -> Stream:
        """Build a stream with the templates, augmentation and auxiliary encoder that `method` requires."""
        dataset = self.datasets[spec.dataset_id]
        if method.templates:
            prompts = build_prompts(dataset, self._settings.prompts, method.templates)
        else:
            prompts = self._prompts[spec.dataset_id]
        pipeline = self.pipelines.create_pipeline(
            backbone_name=spec.backbone,
            class_names=dataset.class_names,
            prompts=prompts.class_prompts,
            transform_config=TransformConfig(is_custom=dataset.is_custom, augment=method.augment),
            logit_bias=self._logit_biases.get(spec.dataset_id),
            auxiliary_encoder_name=method.partner,
            num_views=num_views,
            needs=method.needs,
        )
        return self._build_stream(spec, prompts, pipeline, training_fingerprint="")

    def _build_stream(
        self, spec: StreamSpec, prompts: Prompts, pipeline: Pipeline, training_fingerprint: str
    ) -> Stream:
        self._unload_other_backbones(spec.backbone)
        sampler = self._samplers[spec.dataset_id]
        sample = self._sample_stream(spec)
        transform_configs = _list_transform_configs(sample, sampler, pipeline.batch_loader.transform_config)
        prompts = prompts._replace(class_prompts=_select_classes(prompts.class_prompts, sample))
        pipeline = replace(
            pipeline,
            batch_loader=replace(pipeline.batch_loader, transform_config=transform_configs[0]),
            class_names=_select_classes(pipeline.class_names, sample),
            prompts=prompts.class_prompts,
            logit_bias=None if pipeline.logit_bias is None else _select_classes(pipeline.logit_bias, sample),
            open_set=spec.is_open_set,
        )
        auxiliary_encoder = pipeline.batch_loader.auxiliary_encoder
        auxiliary_fingerprint = None if auxiliary_encoder is None else auxiliary_encoder.fingerprint
        return Stream(
            dataset=self.datasets[spec.dataset_id],
            sample=sample,
            images=[self._images[path] for path in sampler.list_paths(sample)],
            transform_configs=transform_configs,
            labels=torch.tensor(sample.labels),
            prompts=prompts,
            pipeline=pipeline,
            method_fingerprint=compute_fingerprint(pipeline.logit_bias, auxiliary_fingerprint, training_fingerprint),
        )

    def _unload_other_backbones(self, backbone_name: str) -> None:
        for name, encoder in self._encoders.items():
            if name != backbone_name:
                encoder.unload_model()

    def _sample_stream(self, spec: StreamSpec) -> SampledStream:
        if self._sampling_seed is not None:
            spec = replace(spec, seed=self._sampling_seed)
        return self._samplers[spec.dataset_id].sample(spec, self._settings.max_images)

    def _hash_images(self, specs: Sequence[StreamSpec]) -> dict[Path, ImageRecord]:
        """Hash the images that occur in any of the streams."""
        # Streams that differ only in backbone or corruption contain the same images.
        distinct_specs = dict.fromkeys(replace(spec, backbone="", corruption="none") for spec in specs)
        paths: dict[Path, None] = {}
        for spec in distinct_specs:
            paths |= dict.fromkeys(self._samplers[spec.dataset_id].list_paths(self._sample_stream(spec)))
        return {image.path: image for image in hash_image_files(list(paths), self._settings.cache_dir)}

    def _warn_about_protocol_deviations(self, dataset_id: str, requested_prompt_kind: str) -> None:
        """Log a warning if a benchmark dataset lacks its descriptions or some of its test images."""
        dataset_spec = load_dataset_registry().get(dataset_id)
        if dataset_spec is None:
            return
        dataset = self.datasets[dataset_id]

        is_cupl_unavailable = requested_prompt_kind == "cupl" and self._prompts[dataset_id].kind != "cupl"
        if dataset_spec.descriptions and is_cupl_unavailable:
            download_command = format_download_command([dataset_id], self._settings.data_root)
            logger.warning(
                f"{dataset_id} has no {dataset_spec.descriptions}, so it runs with prompts=template. "
                f"To get the file: {download_command}"
            )
        if self._settings.split == "test" and dataset_spec.paper and dataset.paper_name is None:
            logger.warning(
                f"{dataset_id} has {len(dataset.paths):,} test images in {len(dataset.class_names):,} classes, but the "
                f"benchmark has {dataset_spec.num_test_images:,} in {dataset_spec.num_classes:,}. "
                "Its scores are not comparable with the benchmark's."
            )


def _select_classes[Item](values: Sequence[Item], sample: SampledStream) -> list[Item]:
    """Return the entries of the stream's listed classes, from one entry per class of its dataset."""
    return [values[index] for index in sample.listed_classes]


def _list_transform_configs(
    sample: SampledStream, sampler: StreamSampler, base_config: TransformConfig
) -> list[TransformConfig]:
    """Return each image's config. It is the one of a stream of that image's own dataset, so they share the cache."""
    keys = list(zip(sample.sources, sample.corruptions, strict=True))
    configs = {
        (source, corruption): replace(
            base_config, is_custom=sampler.get_dataset(source).is_custom, corruption=corruption
        )
        for source, corruption in set(keys)
    }
    return [configs[key] for key in keys]


def _check_unique_names(datasets: Collection[ImageDataset]) -> None:
    names = [dataset.name for dataset in datasets]
    duplicate_names = [name for name in names if names.count(name) > 1]
    if duplicate_names:
        raise UserError(f"Two datasets are both named '{duplicate_names[0]}'. Rename one, or run them separately.")


def _compute_logit_biases(prior_path: Path | None, datasets: Mapping[str, ImageDataset]) -> dict[str, list[float]]:
    """Return the saved prior's logit bias for each dataset, or an empty dictionary if the run has no prior."""
    if prior_path is None:
        return {}
    prior = load_prior(prior_path)
    return {dataset_id: prior.compute_logit_bias(dataset.class_names) for dataset_id, dataset in datasets.items()}
