"""The stored results of a run. Experiments write them, and reports and sweeps read them.

This module must not import torch. docs/experiments.md describes every column of results.csv.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ltta.errors import UserError
from ltta.settings.lightning import format_ablation
from ltta.utils.csv_io import write_csv
from ltta.utils.file_io import write_text_atomic
from ltta.utils.formats import Payload, StoredFormat

RESULTS_FILE = "results.csv"
STREAMS_DIRECTORY = "streams"
SUMMARY_FILE = "summary.json"
SUMMARY_FORMAT = StoredFormat(version=1)

AGGREGATED_METRICS = ("accuracy", "macro_f1", "zero_shot_accuracy", "zero_shot_macro_f1", "ece")
"""The columns whose means over all streams summarize a trial of a sweep."""
METRIC_COLUMNS = (
    "accuracy",
    "macro_f1",
    "head_accuracy",
    "tail_accuracy",
    "ece",
    "zero_shot_accuracy",
    "zero_shot_macro_f1",
    "zero_shot_head_accuracy",
    "zero_shot_tail_accuracy",
    "zero_shot_ece",
    "auroc",
    "fpr95",
    "zero_shot_auroc",
    "zero_shot_fpr95",
    "images",
    "real_imbalance",
    "seconds",
    "encoding_seconds",
    "encoded_images",
    "peak_memory_gb",
    "method_memory_mb",
)
"""The measured columns. Loggers receive them under these names, and a sweep can optimize any of them."""

_CSV_DECIMALS = 4

type Cell = str | bool | int | float | None
type CurvePoint = dict[str, int | float]
"""Metrics and diagnostics by name, measured after the first `point["images"]` images of a stream."""


class _StoredModel(BaseModel):
    """An immutable part of summary.json. A field whose name differs from its stored key has an explicit alias."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class ResultRow(_StoredModel):
    """One row of results.csv. The fields are its columns, in order, and are public. Metrics are percentages."""

    dataset: str
    method: str
    imbalance: int | float
    seed: int
    images: int

    accuracy: float
    macro_f1: float
    head_accuracy: float | None
    tail_accuracy: float | None
    ece: float
    zero_shot_accuracy: float
    zero_shot_macro_f1: float
    zero_shot_head_accuracy: float | None
    zero_shot_tail_accuracy: float | None
    zero_shot_ece: float

    backbone: str
    prompts: str
    views: int
    precision: str
    look_ahead: int
    whole_set: bool
    partner: str
    prior: str
    tuned_on_test: bool
    oracle: bool
    split: str
    heads: str
    order: str
    corruption: str
    max_images: int | None
    real_imbalance: float
    weights_sha256: str

    seconds: float
    encoding_seconds: float
    encoded_images: int
    peak_memory_gb: float

    ablation: str = "none"
    source_hash: str | None = None
    """None for a built-in method, and in rows stored without this column."""
    method_memory_mb: float | None = None
    """None in rows stored without this column."""

    domain: str = "none"
    unknown: str = "none"
    auroc: float | None = None
    """None without unknown images, as are the next three."""
    fpr95: float | None = None
    zero_shot_auroc: float | None = None
    zero_shot_fpr95: float | None = None

    def to_dict(self) -> dict[str, Cell]:
        """Return the cells by column name, without the columns that an older stored row lacks."""
        return self.model_dump(exclude_unset=True)


class GlaResultRow(ResultRow):
    """A row of a GLA experiment, which has additional trailing columns."""

    model: str | None
    shots: int | None
    prior_from: str | None
    encoder: Literal["tuned", "frozen"] | None
    many_shot_accuracy: float | None
    medium_shot_accuracy: float | None
    few_shot_accuracy: float | None
    training_seconds: float | None = None
    """None in rows stored without this column, whose `encoding_seconds` includes the training time."""


class PaperNames(_StoredModel):
    """The keys of a stream in the L-TTA paper's tables. A key is None if the paper has no matching entry."""

    dataset: str
    backbone: str | None
    method: str | None


class StreamResult(_StoredModel):
    """One completed stream, as stored in its summary.json.

    Attributes:
        job_index: The position of the stream in its run.
        input_fingerprint: Identifies what all methods on this stream share: images, labels, prompts and encoder.
        method_fingerprint: Identifies what only this method received: prior, auxiliary encoder and training images.
        row: The stream's row of results.csv.
        options: The method's options, callbacks and augmentation, by which reports distinguish variants.
        paper: The keys of the published scores, or None if the paper did not use this stream.
        benchmark_dataset: The paper's name for the dataset, or None unless it is the complete benchmark test split.
        class_names: The names of the classes, in label order.
        class_counts: The number of images per class, without unknown images.
        is_head: Whether each class is a head class.
        correct_counts: The number of correct predictions per class.
        zero_shot_correct_counts: The same for the zero-shot baseline.
        estimated_frequencies: The method's final estimate of the class frequencies.
        confusions: The most frequent errors, as (label, prediction, count).
        curves: Measurements along the stream.
        windows: The "accuracy" and "zero_shot_accuracy" of the `window_size` known images that end at "images".
            Empty in results stored without them.
        window_size: The number of known images in each window.
        change_points: The number of images before each change of a `switch` schedule.
    """

    job_index: Annotated[int, Field(alias="number")]
    input_fingerprint: Annotated[str, Field(alias="inputs")]
    method_fingerprint: Annotated[str, Field(alias="extras")]
    row: Annotated[GlaResultRow | ResultRow, Field(union_mode="left_to_right")]
    options: dict[str, JsonValue]
    paper: PaperNames | None
    benchmark_dataset: Annotated[str | None, Field(alias="benchmark_set")]
    class_names: Annotated[list[str], Field(alias="classes")]
    class_counts: Annotated[list[int], Field(alias="counts")]
    is_head: list[bool]
    correct_counts: Annotated[list[int], Field(alias="correct")]
    zero_shot_correct_counts: Annotated[list[int], Field(alias="zero_shot_correct")]
    estimated_frequencies: list[float]
    confusions: list[tuple[int, int, int]]
    curves: list[CurvePoint]
    windows: list[CurvePoint] = []
    window_size: int | None = None
    change_points: list[int] = []

    def to_dict(self) -> Payload:
        """Return the payload of summary.json."""
        return self.model_dump(exclude_unset=True)

    @classmethod
    def from_dict(cls, payload: Payload) -> Self:
        """Validate the payload of summary.json."""
        result = cls.model_validate(payload)
        if "ablation" in result.row.model_fields_set or "callbacks" not in result.options:
            return result
        # Rows from before this column existed have the names of their callbacks among the options.
        ablation = format_ablation(str(result.options["callbacks"]).split())
        return result.model_copy(update={"row": result.row.model_copy(update={"ablation": ablation})})


def get_stream_directory(output_directory: Path, job_name: str) -> Path:
    """Return the directory that holds one stream's summary, predictions and checkpoint."""
    return output_directory / STREAMS_DIRECTORY / job_name


def save_result(stream_directory: Path, result: StreamResult) -> None:
    """Write a stream's summary.json, which marks the stream as completed."""
    write_text_atomic(stream_directory / SUMMARY_FILE, json.dumps(SUMMARY_FORMAT.add_header(result.to_dict())))


def load_result(stream_directory: Path) -> StreamResult | None:
    """Read a stream's summary.json, or return None if the stream is not completed.

    Raises:
        UserError: If the file is corrupt, or a later release wrote it.
    """
    path = stream_directory / SUMMARY_FILE
    if not path.exists():
        return None
    try:
        return StreamResult.from_dict(SUMMARY_FORMAT.migrate(json.loads(path.read_bytes()), path))
    except ValueError as error:
        raise UserError(f"{path} is corrupt. Delete it and rerun the run's command to recreate it.") from error


def find_runs(directory: Path) -> dict[Path, list[StreamResult]]:
    """Load every completed stream under `directory`, by run directory in sorted order, and by position in the run.

    Raises:
        UserError: If there is no completed stream, or a summary is corrupt.
    """
    results_by_run: dict[Path, list[StreamResult]] = {}
    for path in directory.glob(f"**/{STREAMS_DIRECTORY}/*/{SUMMARY_FILE}"):
        result = load_result(path.parent)
        if result is not None:
            run_directory = path.parents[2]
            results_by_run.setdefault(run_directory, []).append(result)
    if not results_by_run:
        raise UserError(f"There are no completed streams under {directory}. Pass the output_dir of a run.")

    return {
        run_directory: sorted(results_by_run[run_directory], key=lambda result: result.job_index)
        for run_directory in sorted(results_by_run)
    }


def compute_mean_metrics(
    results: Sequence[StreamResult], columns: Sequence[str] = AGGREGATED_METRICS
) -> dict[str, float]:
    """Return the mean of each column over the results that have a value in it, omitting columns without any."""
    means = {}
    for column in columns:
        cells = [getattr(result.row, column) for result in results]
        values = [cell for cell in cells if cell is not None]
        if values:
            means[column] = fmean(values)
    return means


def tabulate_results(results: Sequence[StreamResult]) -> tuple[list[str], list[list[Cell]]]:
    """Return the union of the results' columns, and one row per result with None in the columns that it lacks."""
    records = [result.row.to_dict() for result in results]
    columns = list(dict.fromkeys(column for record in records for column in record))
    rows = [[record.get(column) for column in columns] for record in records]
    return columns, rows


def write_results_csv(directory: Path, results: Sequence[StreamResult]) -> None:
    """Write results.csv in `directory`, with one row per result."""
    columns, rows = tabulate_results(results)
    write_csv(directory / RESULTS_FILE, columns, (map(_round_cell, row) for row in rows))


def _round_cell(cell: Cell) -> Cell:
    return round(cell, _CSV_DECIMALS) if isinstance(cell, float) else cell
