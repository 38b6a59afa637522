"""Conversion of an evaluation to what is stored of it: summary.json and predictions.csv."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from ltta.callbacks.metrics import Scores
from ltta.data.sampling import UNKNOWN_LABEL, compute_head_class_mask
from ltta.experiment.evaluation import Evaluation
from ltta.experiment.grid import Job, StreamSpec
from ltta.experiment.hyperparameters import collect_lightning_options
from ltta.experiment.results import Cell, CurvePoint, PaperNames, ResultRow, StreamResult
from ltta.experiment.windows import choose_window_size, compute_windows
from ltta.methods.base import FULL_DATASET_BATCH_SIZE, Method
from ltta.settings.run import RunSettings
from ltta.settings.streams import OWN_DATASET
from ltta.settings.validators import load_backbone_registry
from ltta.utils.csv_io import write_csv

PREDICTIONS_FILE = "predictions.csv"

_MAX_CONFUSION_PAIRS = 300
_CONFIDENCE_DECIMALS = 5
# Rounding must not create ties between float32 values near 1, so that AUROC can be recomputed from predictions.csv.
_DETECTION_CONFIDENCE_DECIMALS = 10
_FREQUENCY_DECIMALS = 7


@dataclass(frozen=True, kw_only=True)
class MethodMetadata:
    """What a result records about the configuration of its method.

    Attributes:
        options: The values by which reports distinguish variants of the method.
        num_views: The number of views per image.
        augment: The augmentation that produces the views.
        auxiliary_encoder_name: The name of the auxiliary encoder, or "none".
        tuned_on_test: Whether the options were selected on this dataset's test labels.
        is_oracle: Whether the method receives the stream's true class counts.
        paper_name: The method's name in the L-TTA paper's tables, if it runs as it did there.
        source_hash: The SHA-256 of the method's source code, or None if it is built in.
    """

    options: Mapping[str, JsonValue]
    num_views: int = 1
    augment: str = "crop"
    auxiliary_encoder_name: str = "none"
    tuned_on_test: bool = False
    is_oracle: bool = False
    paper_name: str | None = None
    source_hash: str | None = None


def build_result(
    evaluation: Evaluation, *, job: Job, job_index: int, metadata: MethodMetadata, settings: RunSettings
) -> StreamResult:
    """Build the content of a stream's summary.json."""
    stream = evaluation.stream
    class_counts = evaluation.scores.count_labels()
    diagnostics = evaluation.monitor.diagnostics
    estimated_frequencies = diagnostics.estimate_class_frequencies(evaluation.method).double().numpy()
    benchmark_name = stream.dataset.paper_name if job.spec.has_default_sources else None
    window_size = choose_window_size(evaluation.scores)
    return StreamResult(
        job_index=job_index,
        input_fingerprint=stream.input_fingerprint,
        method_fingerprint=stream.method_fingerprint,
        row=_build_result_row(evaluation, job, metadata, settings),
        options={
            **metadata.options,
            **collect_lightning_options(settings),
            "callbacks": " ".join(settings.callbacks),
            "augment": metadata.augment,
        },
        paper=_get_paper_names(job.spec, settings, benchmark_name, metadata.paper_name),
        benchmark_dataset=benchmark_name,
        class_names=list(stream.pipeline.class_names),
        class_counts=class_counts.tolist(),
        is_head=compute_head_class_mask(class_counts.numpy()).tolist(),
        correct_counts=evaluation.scores.count_correct_predictions().tolist(),
        zero_shot_correct_counts=evaluation.zero_shot_scores.count_correct_predictions().tolist(),
        estimated_frequencies=np.round(estimated_frequencies, _FREQUENCY_DECIMALS).tolist(),
        confusions=_count_confusions(evaluation.scores),
        curves=_build_curves(evaluation),
        windows=compute_windows(evaluation.scores, evaluation.zero_shot_scores, window_size),
        window_size=window_size,
        change_points=stream.sample.change_points,
    )


def write_predictions(stream_directory: Path, evaluation: Evaluation) -> None:
    """Write a stream's predictions.csv, with one row per image in stream order."""
    columns = _build_prediction_columns(evaluation)
    write_csv(stream_directory / PREDICTIONS_FILE, list(columns), zip(*columns.values(), strict=True))


def _build_result_row(evaluation: Evaluation, job: Job, metadata: MethodMetadata, settings: RunSettings) -> ResultRow:
    spec = job.spec
    stream = evaluation.stream
    metrics = evaluation.scores.compute()
    zero_shot_metrics = evaluation.zero_shot_scores.compute()
    detection_metrics = evaluation.scores.compute_detection_metrics()
    zero_shot_detection_metrics = evaluation.zero_shot_scores.compute_detection_metrics()
    class_counts = evaluation.scores.count_labels()
    return ResultRow(
        dataset=stream.dataset.name,
        method=job.method_name,
        imbalance=int(spec.imbalance) if spec.imbalance.is_integer() else spec.imbalance,
        seed=spec.seed,
        images=len(stream.images),
        accuracy=metrics.accuracy,
        macro_f1=metrics.macro_f1,
        head_accuracy=metrics.head_accuracy,
        tail_accuracy=metrics.tail_accuracy,
        ece=metrics.ece,
        zero_shot_accuracy=zero_shot_metrics.accuracy,
        zero_shot_macro_f1=zero_shot_metrics.macro_f1,
        zero_shot_head_accuracy=zero_shot_metrics.head_accuracy,
        zero_shot_tail_accuracy=zero_shot_metrics.tail_accuracy,
        zero_shot_ece=zero_shot_metrics.ece,
        backbone=spec.backbone,
        prompts=stream.prompts.kind,
        views=metadata.num_views,
        precision=stream.encoder.precision,
        look_ahead=count_look_ahead_images(evaluation.method, len(stream.images)),
        whole_set=evaluation.method.batch_size == FULL_DATASET_BATCH_SIZE,
        partner=metadata.auxiliary_encoder_name,
        prior=str(settings.prior or "none"),
        tuned_on_test=metadata.tuned_on_test,
        oracle=settings.oracle or metadata.is_oracle,
        split=settings.split,
        heads=spec.heads,
        order=spec.order,
        corruption=spec.corruption,
        max_images=settings.max_images,
        real_imbalance=(class_counts.max() / class_counts[class_counts > 0].min()).item(),
        weights_sha256=stream.encoder.backbone.weights_sha256,
        seconds=evaluation.encoding_seconds + evaluation.monitor.seconds,
        encoding_seconds=evaluation.encoding_seconds,
        encoded_images=evaluation.encoded_count,
        peak_memory_gb=evaluation.monitor.peak_bytes / 1e9,
        ablation=settings.ablation,
        source_hash=metadata.source_hash,
        method_memory_mb=evaluation.monitor.method_bytes / 1e6,
        domain=spec.domain,
        unknown=spec.unknown,
        auroc=detection_metrics.auroc,
        fpr95=detection_metrics.fpr95,
        zero_shot_auroc=zero_shot_detection_metrics.auroc,
        zero_shot_fpr95=zero_shot_detection_metrics.fpr95,
    )


def count_look_ahead_images(method: Method, num_images: int) -> int:
    """Return the maximum number of later images that can influence one prediction."""
    if not method.looks_ahead:
        return 0
    return min(method.batch_size, num_images) - 1


def _get_paper_names(
    spec: StreamSpec, settings: RunSettings, dataset_name: str | None, method_name: str | None
) -> PaperNames | None:
    """Return the keys of the published scores, or None unless the stream follows the paper's protocol."""
    follows_protocol = (
        spec.heads == "label" and spec.order == "shuffled" and spec.corruption == "none" and settings.max_images is None
    )
    if not follows_protocol or dataset_name is None:
        return None
    backbone_name = None
    if settings.weights is None:
        backbone_name = load_backbone_registry().get(spec.backbone, {}).get("paper")
    return PaperNames(dataset=dataset_name, backbone=backbone_name, method=method_name)


def _count_confusions(scores: Scores) -> list[tuple[int, int, int]]:
    pairs = zip(scores.labels[scores.is_known].tolist(), scores.predictions[scores.is_known].tolist(), strict=True)
    error_counts = Counter((label, prediction) for label, prediction in pairs if label != prediction)
    return [(label, prediction, count) for (label, prediction), count in error_counts.most_common(_MAX_CONFUSION_PAIRS)]


def _build_curves(evaluation: Evaluation) -> list[CurvePoint]:
    """Add the cumulative metrics of the method and of the baseline to each of the monitor's measurements."""
    return [
        measurement | evaluation.scores.compute_curve_values(int(measurement["images"]))
        for measurement in evaluation.monitor.measurements
    ]


def _build_prediction_columns(evaluation: Evaluation) -> dict[str, Sequence[Cell]]:
    """Return the columns of predictions.csv by name. The last four exist only for the streams that need them."""
    stream = evaluation.stream
    sample = stream.sample
    class_names = {UNKNOWN_LABEL: ""} | dict(enumerate(stream.pipeline.class_names))
    predictions = evaluation.scores.predictions.tolist()
    columns: dict[str, Sequence[Cell]] = {
        "position": range(len(stream.images)),
        "path": [_format_relative_path(image.path, stream.dataset.root) for image in stream.images],
        "label": sample.labels,
        "prediction": predictions,
        "confidence": _round_confidences(evaluation.scores),
        "zero_shot_prediction": evaluation.zero_shot_scores.predictions.tolist(),
        "label_name": [class_names[label] for label in sample.labels],
        "prediction_name": [class_names[prediction] for prediction in predictions],
    }
    if UNKNOWN_LABEL in sample.labels:
        detection_scores = evaluation.scores.detection_scores.tolist()
        columns["detection_score"] = [round(score, _DETECTION_CONFIDENCE_DECIMALS) for score in detection_scores]
        columns["zero_shot_confidence"] = _round_confidences(evaluation.zero_shot_scores)
    if set(sample.sources) != {OWN_DATASET}:
        columns["source"] = sample.sources
    if len(set(sample.corruptions)) > 1:
        columns["corruption"] = sample.corruptions
    return columns


def _round_confidences(scores: Scores) -> list[float]:
    decimals = _CONFIDENCE_DECIMALS if scores.is_known.all() else _DETECTION_CONFIDENCE_DECIMALS
    return [round(confidence, decimals) for confidence in scores.confidences.tolist()]


def _format_relative_path(path: Path, root: Path) -> str:
    if path.is_relative_to(root):
        path = path.relative_to(root)
    return path.as_posix()
