"""The results that an output directory already contains, and whether new results may join them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ltta.errors import UserError
from ltta.experiment.results import STREAMS_DIRECTORY, SUMMARY_FILE, StreamResult, load_result
from ltta.settings.method import MethodSettings

_DISPLAYED_HASH_LENGTH = 12


def load_stored_results(output_directory: Path) -> dict[str, StreamResult]:
    """Load the completed streams of one output directory, by job name.

    Raises:
        UserError: If a summary is corrupt.
    """
    summary_paths = sorted(output_directory.glob(f"{STREAMS_DIRECTORY}/*/{SUMMARY_FILE}"))
    return {path.parent.name: result for path in summary_paths if (result := load_result(path.parent)) is not None}


def compute_job_index_offset(results: Mapping[str, StreamResult], job_names: Sequence[str]) -> int:
    """Return the stored index of the first job: 0 when resuming, or past all `results` when adding another grid."""
    indices_by_name = {name: index for index, name in enumerate(job_names)}
    if all(indices_by_name.get(name) == result.job_index for name, result in results.items()):
        return 0
    return max(result.job_index for result in results.values()) + 1


def check_method_sources(
    results: Sequence[StreamResult], methods: Sequence[MethodSettings], output_directory: Path
) -> None:
    """Raise `UserError` if a result of one of the external `methods` was not computed by its current source code."""
    for method in methods:
        stored_hashes = {result.row.source_hash for result in results if result.row.method == method.display_name}
        if not stored_hashes:
            continue
        current_hash = method.compute_source_hash()
        for stored_hash in stored_hashes - {current_hash}:
            raise UserError(
                f"{output_directory} contains results of {method.display_name} from other source code of "
                f"{method.target} (source_hash was {_format_hash(stored_hash)}, is now {_format_hash(current_hash)}). "
                "Choose a new output_dir, or give the current code another label, as in method.label=NAME."
            )


def check_encoders(
    results: Sequence[StreamResult], encoder_metadata: Mapping[str, Mapping[str, str]], output_directory: Path
) -> None:
    """Raise `UserError` if a result has one of the current backbones, but other weights or another precision."""
    for result in results:
        row = result.row
        metadata = encoder_metadata.get(row.backbone)
        if metadata is None:
            continue
        if (row.weights_sha256, row.precision) != (metadata["weights_sha256"], metadata["precision"]):
            raise UserError(
                f"{output_directory} contains results of backbone={row.backbone} with other weights or precision "
                f"(they were {_format_hash(row.weights_sha256)} in {row.precision}, and are now "
                f"{_format_hash(metadata['weights_sha256'])} in {metadata['precision']}). "
                "Restore them, or choose a new output_dir."
            )


def check_dataset_names(
    results: Sequence[StreamResult], new_dataset_names: Mapping[str, str], output_directory: Path
) -> None:
    """Raise `UserError` if an added dataset has the name of a stored one, which would merge their rows.

    Args:
        results: The stored results.
        new_dataset_names: The name of each entry of `datasets` that no earlier run in the directory had.
        output_directory: The directory of `results`, for the message.
    """
    stored_names = {result.row.dataset for result in results}
    for dataset_id, name in new_dataset_names.items():
        if name in stored_names:
            raise UserError(
                f"{output_directory} contains a dataset named '{name}' with another path than {dataset_id}. "
                "Write the path as in its config.yaml, rename the dataset, or choose a new output_dir."
            )


def _format_hash(digest: str | None) -> str:
    return "not recorded" if digest is None else digest[:_DISPLAYED_HASH_LENGTH]
