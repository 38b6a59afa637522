"""The `ltta data` command: show the status of the registered datasets, and download them."""

import argparse
import logging
from pathlib import Path

from ltta.data.download import download_and_extract, is_downloaded
from ltta.data.registry import DownloadSpec, format_download_command, list_dataset_sources
from ltta.data.verification import verify_dataset
from ltta.errors import UserError, make_unknown_name_error

logger = logging.getLogger(__name__)

_DETAIL_INDENT = " " * 6


def run_command(args: argparse.Namespace) -> None:
    """Print the status of the datasets in `args.names`, or of all. With `args.download`, download them first.

    Raises:
        UserError: If a named dataset is unknown or is not ready, or `args.download` is set without names.
    """
    data_root = args.data_root.expanduser()
    registry = list_dataset_sources()
    for name in args.names:
        if name not in registry:
            raise make_unknown_name_error("dataset", name, registry)

    if args.download:
        if not args.names:
            raise UserError("--download requires dataset names, as in: ltta data --download eurosat flowers102")
        for name in args.names:
            _download_dataset(name, data_root)

    print(f"Datasets under {data_root}:")
    unavailable_datasets = []
    for name in args.names or registry:
        problems = verify_dataset(name, data_root)
        _print_dataset_status(name, data_root, problems)
        if problems:
            unavailable_datasets.append(name)
            if args.names:
                _print_details(_get_setup_instructions(name, data_root))

    if unavailable_datasets and args.names:
        raise UserError(f"Not ready: {', '.join(unavailable_datasets)}. Follow the steps above.")
    if unavailable_datasets:
        print("\n`ltta data NAME` prints the setup steps of a dataset, and `ltta data --download NAME` downloads it.")


def _download_dataset(name: str, data_root: Path) -> None:
    """Fetch each missing file. A failure is logged and does not stop the other downloads."""
    dataset_directory = data_root / list_dataset_sources()[name].directory
    for download in _list_pending_downloads(name, data_root):
        logger.info("Downloading %s", download.url)
        try:
            download_and_extract(download, dataset_directory)
        except UserError as error:
            logger.warning("%s", error)


def _list_pending_downloads(name: str, data_root: Path) -> list[DownloadSpec]:
    spec = list_dataset_sources()[name]
    return [download for download in spec.downloads if not is_downloaded(download, data_root / spec.directory)]


def _print_dataset_status(name: str, data_root: Path, problems: list[str]) -> None:
    spec = list_dataset_sources()[name]
    if not problems:
        status = "ready"
    elif (data_root / spec.directory).exists():
        status = "incomplete"
    else:
        status = "absent"

    line = f"  {name:<16} {status:<11} {spec.num_classes:>5,} classes, {spec.num_test_images:>6,} test images"
    if status == "absent" and spec.manual_instructions:
        line += ", images need manual steps"
    print(line)
    if status == "incomplete":
        _print_details(problems)


def _print_details(lines: list[str]) -> None:
    for line in lines:
        print(f"{_DETAIL_INDENT}{line}")


def _get_setup_instructions(name: str, data_root: Path) -> list[str]:
    """Return the steps that make an absent or incomplete dataset ready, one per line."""
    spec = list_dataset_sources()[name]
    dataset_directory = data_root / spec.directory
    download_command = format_download_command([name], data_root)

    instructions = []
    pending_downloads = _list_pending_downloads(name, data_root)
    # If no download is pending, only the manual steps can supply what is missing.
    if spec.manual_instructions and (spec.needs_manual_steps(data_root) or not pending_downloads):
        instructions.append(spec.manual_instructions.format(directory=dataset_directory))
    if pending_downloads:
        instructions.append(f"Run `{download_command}`, or manually:")
        instructions.extend(_format_manual_download(download, dataset_directory) for download in pending_downloads)
    if not instructions:
        instructions.append(f"Restore those files, or move {dataset_directory} away and run `{download_command}`.")
    return instructions


def _format_manual_download(download: DownloadSpec, dataset_directory: Path) -> str:
    if download.save_as:
        return f"- save {download.url} as {dataset_directory / download.save_as}"
    archives = download.url
    if download.inner_archive:
        archives += f" and the {download.inner_archive} in it"
    moves = [f"{source} to {dataset_directory / destination}" for source, destination in download.unpack.items()]
    source_directory = f"from its directory {download.archive_root} " if download.archive_root else ""
    return f"- extract {archives}, and {source_directory}move {', '.join(moves)}"
