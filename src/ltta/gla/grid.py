"""Expansion of a GLA experiment's settings into jobs, one per row of results.csv."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import override

from ltta.data.factory import is_dataset_available
from ltta.experiment.grid import Job, list_stream_specs
from ltta.settings.gla import GlaSettings
from ltta.settings.run import RunSettings

ZERO_SHOT = "zero_shot"
DEBIASED_ZERO_SHOT = "debiased_zero_shot"
WISE_FT = "wise_ft"


@dataclass(frozen=True)
class ClassifierSpec:
    """A classifier that a GLA experiment evaluates.

    Attributes:
        name: "zero_shot", "debiased_zero_shot", a fine-tuned model's own name, or one of its combinations with the
            zero-shot classifier: "ensemble", "wise_ft" or "gla".
        model_name: The fine-tuned model that it requires, if any.
        prior_backbone: The backbone whose prior debiases it. Set only for "debiased_zero_shot" under `gla.transfer`.
    """

    name: str
    model_name: str | None = None
    prior_backbone: str | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """One backbone with one sample of labelled images. Jobs with equal specs share their prior and models.

    Attributes:
        backbone: The name of the backbone.
        dataset_id: The dataset that provides the training and validation images.
        shots: The number of training images per class, or None if this is not a few-shot experiment.
        seed: Seeds the sample and the training.
    """

    backbone: str
    dataset_id: str
    shots: int | None
    seed: int


@dataclass(frozen=True, kw_only=True)
class GlaJob(Job):
    """One classifier on the test stream of its training dataset, or of a variant of that dataset."""

    classifier: ClassifierSpec
    training: TrainingSpec

    @property
    @override
    def method_name(self) -> str:
        return self.classifier.name

    @property
    @override
    def qualifiers(self) -> tuple[str, ...]:
        # The keys and their order are hashed into the name of the job's directory.
        values = {
            "trained_on": self.training.dataset_id,
            "shots": self.training.shots,
            "model": self.classifier.model_name,
            "prior_from": self.classifier.prior_backbone,
        }
        implied_values = (None, self.method_name, self.spec.dataset_id)
        return tuple(f"{key}={value}" for key, value in values.items() if value not in implied_values)


def list_gla_jobs(settings: RunSettings, gla: GlaSettings, dataset_ids: Sequence[str]) -> list[GlaJob]:
    """Return one job per stream, number of shots and classifier, in the order in which they run.

    Classifiers trained on a dataset are also evaluated on those of its `gla.variants` that are available.
    """
    classifiers = _list_classifiers(gla, settings.backbones)
    jobs = []
    for dataset_id in dataset_ids:
        variant_ids = [
            name for name in gla.variants.get(dataset_id, []) if is_dataset_available(name, settings.data_root)
        ]
        specs = list_stream_specs(settings, [dataset_id, *variant_ids])
        for spec, shots, classifier in product(specs, settings.shots, classifiers):
            training = TrainingSpec(backbone=spec.backbone, dataset_id=dataset_id, shots=shots, seed=spec.seed)
            jobs.append(GlaJob(spec=spec, classifier=classifier, training=training))
    return jobs


def _list_classifiers(gla: GlaSettings, backbones: Sequence[str]) -> list[ClassifierSpec]:
    classifiers = [ClassifierSpec(ZERO_SHOT)]
    if gla.transfer:
        classifiers += [ClassifierSpec(DEBIASED_ZERO_SHOT, prior_backbone=backbone) for backbone in backbones]
    else:
        classifiers.append(ClassifierSpec(DEBIASED_ZERO_SHOT))

    for model_name in gla.models:
        classifiers.append(ClassifierSpec(model_name, model_name=model_name))
        if gla.plain_ensembles:
            classifiers.append(ClassifierSpec("ensemble", model_name=model_name))
            # Averaging weights differs from averaging logits only if the encoder is tuned.
            if gla.tunes_encoder(model_name):
                classifiers.append(ClassifierSpec(WISE_FT, model_name=model_name))
        classifiers.append(ClassifierSpec("gla", model_name=model_name))
    return classifiers
