"""A GLA experiment: for each job, estimate the prior and train the model that it requires, then evaluate."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from lightning.pytorch.loggers import Logger
from pydantic import JsonValue

from ltta.callbacks.metrics import Scores
from ltta.data.class_names import find_class_indices
from ltta.data.dataset import ImageDataset
from ltta.data.factory import load_dataset
from ltta.experiment.evaluation import evaluate_method
from ltta.experiment.results import GlaResultRow, ResultRow, StreamResult
from ltta.experiment.run_manifest import read_recorded_defaults
from ltta.experiment.stream import Stream
from ltta.experiment.stream_factory import StreamFactory
from ltta.experiment.summary import MethodMetadata, build_result, write_predictions
from ltta.gla.classifiers import LinearHead, build_zero_shot_head
from ltta.gla.grid import DEBIASED_ZERO_SHOT, WISE_FT, ZERO_SHOT, GlaJob
from ltta.gla.model import FrozenClassifier
from ltta.gla.splits import Splits, load_splits
from ltta.gla.stages import PriorStage, SamplingStage, TrainingStage
from ltta.methods.base import Task
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.gla import GLA_GRID_FIELDS, VERSION_1_RECIPES, GlaSettings
from ltta.settings.run import RunSettings

# A class is many-shot with more than 100 training images, few-shot with fewer than 20, and otherwise medium-shot.
_MANY_SHOT_THRESHOLD = 100
_FEW_SHOT_THRESHOLD = 20
# A job's seed varies its training sample. Its test images are the same for all seeds.
_TEST_STREAM_SEED = 0
# These settings select the jobs, prompts and recipes of a run, and are not options of every classifier.
_RUN_LEVEL_SETTINGS = {*GLA_GRID_FIELDS, "ensemble_for", "recipes"}


@dataclass(frozen=True, kw_only=True)
class _TrainedClassifier:
    """The arguments of a `FrozenClassifier` over the training dataset's classes, and its tuned encoder, if any."""

    backbone_head: LinearHead | None = None
    tuned_head: LinearHead | None = None
    encoder_path: Path | None = None


class GlaPipeline:
    """The `JobEvaluator` of GLA experiments.

    Stages run per job, for only what the job requires. A failed training therefore fails only the jobs that use
    its model, and a completed job trains nothing. The constructor hashes all labelled images, but encodes none.

    Args:
        settings: The settings of the run.
        gla: The `gla.*` settings.
        jobs: The jobs whose inputs are loaded and validated now.
    """

    def __init__(self, settings: RunSettings, gla: GlaSettings, jobs: Sequence[GlaJob]) -> None:
        self._settings = settings
        self._gla = gla
        training_ids = dict.fromkeys(job.training.dataset_id for job in jobs)
        splits = {key: load_splits(key, settings.data_root, gla.validation_a_class) for key in training_ids}
        defaults = read_recorded_defaults(settings.output_dir)
        pipelines = PipelineFactory(settings, weights_path=settings.weights, recorded_precisions=defaults.precisions)
        datasets = defaults.apply_to_datasets(_load_test_datasets(jobs, splits, settings.data_root))
        self.streams = StreamFactory(
            settings,
            pipelines,
            datasets=datasets,
            specs=[job.spec for job in jobs],
            prompt_kinds={key: self._get_prompt_kind(dataset) for key, dataset in datasets.items()},
            sampling_seed=_TEST_STREAM_SEED,
        )
        self._sampling = SamplingStage(settings, gla, splits, self.streams)
        self._priors = PriorStage(settings, self._sampling)
        self._training = TrainingStage(settings, self._sampling, self._priors)
        for job in jobs:
            self._sampling.get_sample(job.training)

    def build_stream(self, job: GlaJob) -> Stream:
        """Build the job's test stream, without training or encoding."""
        return self.streams.build_default_stream(job.spec, self._sampling.get_sample(job.training).fingerprint)

    def evaluate(
        self, job: GlaJob, stream: Stream, *, job_index: int, stream_directory: Path, loggers: Sequence[Logger] = ()
    ) -> StreamResult:
        """Run the supervised stages that the job requires, evaluate its classifier, and write predictions.csv."""
        start_time = time.perf_counter()
        trained = self._run_supervised_stages(job, loggers)
        training_seconds = time.perf_counter() - start_time

        if trained.encoder_path is not None:
            tuned_encoder = self.streams.pipelines.create_tuned_encoder(job.spec.backbone, trained.encoder_path)
            stream = stream.with_tuned_encoder(tuned_encoder)
        evaluation = evaluate_method(
            partial(self._build_classifier, job, trained),
            stream,
            seed=job.spec.seed,
            settings=self._settings,
            stream_directory=stream_directory,
            loggers=loggers,
        )
        write_predictions(stream_directory, evaluation)

        metadata = MethodMetadata(options=self._build_options(job))
        result = build_result(evaluation, job=job, job_index=job_index, metadata=metadata, settings=self._settings)
        gla_row = self._add_gla_columns(result.row, job, evaluation.scores, training_seconds)
        return result.model_copy(update={"row": gla_row})

    def _run_supervised_stages(self, job: GlaJob, loggers: Sequence[Logger]) -> _TrainedClassifier:
        classifier = job.classifier
        if classifier.name == DEBIASED_ZERO_SHOT:
            debiased_head = self._priors.build_debiased_head(job.training, classifier.prior_backbone)
            return _TrainedClassifier(backbone_head=debiased_head)
        if classifier.model_name is None:
            return _TrainedClassifier()

        model = self._training.load_or_train_model(job.training, classifier.model_name, loggers)
        backbone_head, tuned_head = model.get_heads(classifier.name)
        if not model.tunes_encoder:
            encoder_path = None
        elif classifier.name == WISE_FT:
            encoder_path = self._training.save_wise_ft_encoder(job.training, classifier.model_name)
        else:
            encoder_path = self._training.get_encoder_path(job.training, classifier.model_name)
        return _TrainedClassifier(backbone_head=backbone_head, tuned_head=tuned_head, encoder_path=encoder_path)

    def _build_classifier(self, job: GlaJob, trained: _TrainedClassifier, task: Task) -> FrozenClassifier:
        if job.classifier.name == ZERO_SHOT:
            # Unlike the trained heads, this one uses the test dataset's own prompts and classes.
            zero_shot_head = build_zero_shot_head(task.text_embeddings, task.logit_scale)
            return FrozenClassifier(task, backbone_head=zero_shot_head, tuned_head=None)
        class_indices = self._get_evaluated_class_indices(job)
        return FrozenClassifier(
            task,
            backbone_head=_select_classes(trained.backbone_head, class_indices),
            tuned_head=_select_classes(trained.tuned_head, class_indices),
        )

    def _get_evaluated_class_indices(self, job: GlaJob) -> list[int]:
        """Return the index among the training classes of each test class. A variant may have only some of them."""
        test_dataset = self.streams.datasets[job.spec.dataset_id]
        training_dataset = self.streams.datasets[job.training.dataset_id]
        return find_class_indices(
            test_dataset.class_names, training_dataset.class_names, source_name=training_dataset.name
        )

    def _get_prompt_kind(self, dataset: ImageDataset) -> str:
        if self._settings.prompts == "template" and dataset.name in self._gla.ensemble_for:
            return "ensemble"
        return self._settings.prompts

    def _build_options(self, job: GlaJob) -> dict[str, JsonValue]:
        """Return the values by which a report of several runs distinguishes this job's row."""
        options = self._gla.model_dump(exclude=_RUN_LEVEL_SETTINGS)
        options["trained_on"] = job.training.dataset_id
        options["training_views"] = self._settings.views or 1
        options["shots"] = job.training.shots
        if job.classifier.name == DEBIASED_ZERO_SHOT:
            options["prior_from"] = job.classifier.prior_backbone
        if job.classifier.model_name is not None:
            options["model"] = job.classifier.model_name
            # Version-1 results record no recipe, so only the differences from theirs distinguish a row.
            for stage_name, training_config in self._gla.dump_recipes(job.classifier.model_name).items():
                for key, value in training_config.items():
                    if value != VERSION_1_RECIPES[stage_name][key]:
                        options[f"recipes.{stage_name}.{key}"] = value
        return options

    def _add_gla_columns(self, row: ResultRow, job: GlaJob, scores: Scores, training_seconds: float) -> GlaResultRow:
        training_labels = self._sampling.get_sample(job.training).train.labels
        training_counts = training_labels.bincount(minlength=len(self._sampling.get_class_names(job.training)))
        training_counts = training_counts[self._get_evaluated_class_indices(job)]
        is_many_shot = training_counts > _MANY_SHOT_THRESHOLD
        is_few_shot = training_counts < _FEW_SHOT_THRESHOLD
        return GlaResultRow(
            **row.model_dump(exclude={"seconds"}),
            seconds=training_seconds + row.seconds,
            model=job.classifier.model_name,
            shots=job.training.shots,
            prior_from=job.classifier.prior_backbone,
            encoder=self._get_encoder_mode(job.classifier.model_name),
            many_shot_accuracy=scores.compute_subset_accuracy(is_many_shot),
            medium_shot_accuracy=scores.compute_subset_accuracy(~(is_many_shot | is_few_shot)),
            few_shot_accuracy=scores.compute_subset_accuracy(is_few_shot),
            training_seconds=training_seconds,
        )

    def _get_encoder_mode(self, model_name: str | None) -> Literal["tuned", "frozen"] | None:
        if model_name is None:
            return None
        return "tuned" if self._gla.tunes_encoder(model_name) else "frozen"


def _load_test_datasets(
    jobs: Sequence[GlaJob], splits: Mapping[str, Splits], data_root: Path
) -> dict[str, ImageDataset]:
    """Return the test split of each training dataset and of each variant, by dataset ID."""
    datasets = {}
    for dataset_id in dict.fromkeys(job.spec.dataset_id for job in jobs):
        if dataset_id in splits:
            datasets[dataset_id] = splits[dataset_id].test
        else:
            datasets[dataset_id] = load_dataset(dataset_id, data_root)
    return datasets


def _select_classes(head: LinearHead | None, class_indices: list[int]) -> LinearHead | None:
    return None if head is None else head.select_classes(class_indices)
