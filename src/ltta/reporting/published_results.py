"""The scores published in the L-TTA and GLA papers. Reports show them beside measured ones, and never mix the two."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from ltta.experiment.results import GlaResultRow
from ltta.reporting.aggregation import SeedGroup
from ltta.reporting.estimates import Estimate

BENCHMARKS = {
    "CDB": {
        "ImageNet",
        "Caltech",
        "Pets",
        "Cars",
        "Flowers",
        "Food101",
        "Aircraft",
        "SUN397",
        "DTD",
        "EuroSAT",
        "UCF101",
    },
    "OOD": {"ImageNet-A", "ImageNet-R", "ImageNet-S", "ImageNet-V2"},
}
"""The paper's names of the datasets in its cross-domain (CDB) and out-of-distribution (OOD) benchmarks."""

_LTTA_NOTE = "Paper: as reported in the L-TTA paper, whose L-TTA has 16 views and is tuned per dataset."
_DATASET_NOTES = {
    "EuroSAT": ("The paper's EuroSAT stream is harder than this one, so a higher score on it is weaker evidence.",)
}
_GLA_NOTE = "Paper: as reported in the GLA paper."
_GLA_BACKBONE = "RN50"


@dataclass(frozen=True)
class PublishedScores:
    """A paper's entry for one method and stream.

    Attributes:
        method: The method's name in the paper.
        estimates: The scores, by column of results.csv.
        notes: What a reader must know about the entry.
    """

    method: str
    estimates: dict[str, Estimate]
    notes: tuple[str, ...]


def get_published_scores(group: SeedGroup) -> PublishedScores | None:
    """Return a paper's scores for the group's method and stream, or None if neither paper has any."""
    names = group.results[0].paper
    row = group.row
    if names is None:
        return None
    if not isinstance(row, GlaResultRow):
        return _load_ltta_scores().get((names.backbone, names.dataset, row.imbalance, names.method))
    is_trained_on_dataset = group.results[0].options.get("trained_on") == row.dataset
    if is_trained_on_dataset and (row.method, row.model, names.backbone, row.imbalance) == (
        "gla",
        "prompt",
        _GLA_BACKBONE,
        1,
    ):
        return _load_gla_scores().get((names.dataset, row.shots))
    return None


@cache
def _load_ltta_scores() -> dict[tuple[str | None, str, float, str | None], PublishedScores]:
    """Return the scores by backbone, dataset, imbalance ratio and method, in the paper's names."""
    return {
        (row["backbone"], row["dataset"], float(row["imbalance"]), row["method"]): PublishedScores(
            row["method"],
            {metric: Estimate(float(row[metric])) for metric in ("accuracy", "macro_f1")},
            (_LTTA_NOTE, *_DATASET_NOTES.get(row["dataset"], ())),
        )
        for row in _read_packaged_csv("paper_results.csv")
    }


@cache
def _load_gla_scores() -> dict[tuple[str, int | None], PublishedScores]:
    """Return the few-shot accuracies of the GLA paper's Table 10, by dataset and number of shots."""
    return {
        (row["dataset"], int(row["shots"])): PublishedScores(
            "GLA", {"accuracy": Estimate(float(row["accuracy"]))}, (_GLA_NOTE,)
        )
        for row in _read_packaged_csv("gla_paper_results.csv")
    }


def _read_packaged_csv(file_name: str) -> csv.DictReader[str]:
    return csv.DictReader((files("ltta.reporting") / file_name).read_text().splitlines())
