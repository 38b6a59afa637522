"""The streams that select the best trial, and the streams that evaluate it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ltta.data.factory import is_dataset_available, list_splits, resolve_dataset_path
from ltta.data.registry import SYNTHETIC_DATASETS, load_dataset_registry
from ltta.errors import UserError
from ltta.experiment.grid import filter_available_datasets
from ltta.settings.run import RunSettings
from ltta.settings.streams import list_additional_datasets


@dataclass(frozen=True, kw_only=True)
class DataSplits:
    """The data of a search's trials, and of its final evaluation.

    Attributes:
        selection_datasets: The datasets that the trials run on.
        selection_split: Their split.
        evaluation_datasets: The datasets that the best trial is evaluated on.
        evaluation_split: Their split, "test" or "rest".
        is_oracle: Whether the best trial is selected on test images of an evaluation dataset.
    """

    selection_datasets: list[str]
    selection_split: str
    evaluation_datasets: list[str]
    evaluation_split: str
    is_oracle: bool

    @property
    def selection_description(self) -> str:
        """The data that selects the best trial, as written to the `selected_on` column of `trials.csv`."""
        if self.selection_split == "val":
            return "validation streams"
        return "test (oracle)" if self.is_oracle else "other datasets"

    def apply_selection_data(self, settings: RunSettings, output_directory: Path) -> RunSettings:
        """Return a copy of `settings` that runs a trial."""
        updates = {
            "datasets": self.selection_datasets,
            "oracle": self.selection_split != "val",
            "output_dir": output_directory,
        }
        return settings.model_copy(update=updates)

    def apply_evaluation_data(self, settings: RunSettings, output_directory: Path) -> RunSettings:
        """Return a copy of `settings` that runs on the test streams."""
        updates = {
            "datasets": self.evaluation_datasets,
            "split": self.evaluation_split,
            "oracle": self.is_oracle or settings.oracle,
            "output_dir": output_directory,
        }
        return settings.model_copy(update=updates)


def choose_data_splits(settings: RunSettings, report_on: Sequence[str]) -> DataSplits:
    """Choose the evaluation data for trials that run on the available datasets of `settings`.

    Args:
        settings: The settings that all trials share.
        report_on: The datasets that evaluate the best trial. If empty, the trials' datasets are used.

    Raises:
        UserError: If none of the trials' datasets is available, or a dataset in `report_on` is missing.
    """
    data_root = settings.data_root
    selection_datasets = filter_available_datasets(settings)
    for dataset_id in report_on:
        if not is_dataset_available(dataset_id, data_root):
            raise UserError(
                f"--report-on {dataset_id} is not under data_root={data_root}. To get it: ltta data {dataset_id}"
            )
    evaluation_datasets = list(report_on) or selection_datasets

    # Both the trials and the evaluation also read the datasets in `domains` and `unknowns`.
    additional_datasets = list_additional_datasets(settings.domains, settings.unknowns)
    selection_ids = {_resolve_dataset_id(name, data_root) for name in (*selection_datasets, *additional_datasets)}
    shared_datasets = [
        name
        for name in (*evaluation_datasets, *additional_datasets)
        if _resolve_dataset_id(name, data_root) in selection_ids
    ]
    selects_on_validation = settings.split == "val"
    # Trials on a dataset without a validation split use some of its test images, which `rest` excludes.
    holds_out_test_images = selects_on_validation and any(
        "val" not in list_splits(dataset_id, data_root) for dataset_id in shared_datasets
    )
    return DataSplits(
        selection_datasets=selection_datasets,
        selection_split=settings.split,
        evaluation_datasets=evaluation_datasets,
        evaluation_split="rest" if holds_out_test_images else "test",
        is_oracle=not selects_on_validation and bool(shared_datasets),
    )


def _resolve_dataset_id(dataset_id: str, data_root: Path) -> str | Path:
    """Return a canonical identifier, so that two paths to one custom dataset compare equal."""
    if dataset_id in load_dataset_registry() or dataset_id in SYNTHETIC_DATASETS:
        return dataset_id
    return resolve_dataset_path(dataset_id, data_root).resolve()
