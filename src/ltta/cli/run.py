"""`ltta run`, which is also `python train.py`."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig

from ltta.cli.run_help import format_help, format_job_config
from ltta.cli.run_job import add_resume_hint, check_single_process, get_multirun_directory, run_hydra_job
from ltta.errors import UserError
from ltta.experiment.grid import filter_available_datasets
from ltta.experiment.multirun import list_job_overrides
from ltta.experiment.run_manifest import load_stored_settings
from ltta.settings.compose import (
    PRIMARY_CONFIG_NAME,
    compose_config,
    expand_overrides,
    get_override_key,
    initialize_hydra,
)
from ltta.settings.primary_config import load_config_file
from ltta.settings.resolve import dump_complete_config, resolve_settings

_MAX_TIMEOUTS_KEY = "hydra.launcher.max_num_timeout"
# The Slurm launcher's own default is 0, because it cannot know that a job resumes.
_DEFAULT_MAX_TIMEOUTS = 20


def run_command(args: argparse.Namespace) -> None:
    """Run the experiment that `args.overrides` describes, or several with `--multirun`, or print its settings."""
    options, hydra_flags = _build_parser().parse_known_intermixed_args(args.overrides)
    for base_config in _load_base_configs(options):
        with initialize_hydra(options.overrides, options.config_dir, base_config):
            if hydra_flags or options.info or options.cfg not in (None, "job"):
                _delegate_to_hydra(options, hydra_flags)
            elif options.help or options.cfg:
                _print_settings(options)
            else:
                _launch_jobs(options.overrides, is_multirun=options.multirun)


def _build_parser() -> argparse.ArgumentParser:
    """Build a parser of `--from` and of those of Hydra's flags that affect or show the settings."""
    parser = argparse.ArgumentParser("ltta run", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--run", "-r", action="store_false", dest="multirun", default=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=_parse_path, action="append", default=[])
    parser.add_argument("--config-path", "-cp")
    base_config_group = parser.add_mutually_exclusive_group()
    base_config_group.add_argument("--config-name", "-cn")
    base_config_group.add_argument("--from", type=_parse_path, dest="stored_directory")
    return parser


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


def _load_base_configs(options: argparse.Namespace) -> list[Mapping[str, Any]]:
    """Return the configs to apply the overrides to. A directory that was extended has several."""
    if options.config_path is not None:
        raise UserError(f"--config-path would hide ltta's own configs. Use --config-dir {options.config_path}.")
    if options.stored_directory is not None:
        return [
            dump_complete_config(settings) | {"output_dir": str(options.stored_directory)}
            for settings in load_stored_settings(options.stored_directory)
        ]
    if options.config_name is not None:
        return [load_config_file(options.config_name, options.config_dir)]
    return [{}]


def _print_settings(options: argparse.Namespace) -> None:
    overrides = expand_overrides(options.overrides)
    job_overrides = list_job_overrides(overrides) if options.multirun else [overrides]
    if options.help:
        print(format_help(_compose_job_config(job_overrides[0])), end="")
        return
    documents = [format_job_config(_compose_job_config(job), options.package) for job in job_overrides]
    print("---\n".join(documents), end="")


def _compose_job_config(overrides: Sequence[str]) -> DictConfig:
    config = compose_config(overrides)
    HydraConfig.instance().set_config(config)  # `${hydra:...}` interpolations read it.
    return config


def _delegate_to_hydra(options: argparse.Namespace, hydra_flags: Sequence[str]) -> None:
    """Let Hydra handle a flag that runs nothing, such as `--hydra-help`, or reject an unknown flag."""
    valued_flags = {"--cfg": options.cfg, "--package": options.package, "--info": options.info}
    flags = [f"{flag}={value}" for flag, value in valued_flags.items() if value is not None]
    if options.resolve:
        flags.append("--resolve")
    sys.argv = ["ltta run", *flags, *hydra_flags, *options.overrides]
    GlobalHydra.instance().clear()
    hydra.main("pkg://ltta.configs", PRIMARY_CONFIG_NAME, version_base="1.3")(_reject_flags)()


def _reject_flags(_config: DictConfig) -> None:
    sys.exit("Error: ltta run does not support these Hydra flags. `ltta run --help` lists its options.")


def _launch_jobs(overrides: Sequence[str], *, is_multirun: bool) -> None:
    """Run one job or a multirun.

    The jobs return their error messages, and `hydra.main` would discard those. If they raised instead, Hydra would
    print a line of its own first.

    Raises:
        UserError: If the settings of any job are invalid, before any runs, or if a job failed.
    """
    hydra_app = GlobalHydra.instance().hydra
    assert hydra_app is not None
    first_config = compose_config(list_job_overrides(expand_overrides(overrides))[0])
    if not is_multirun and first_config.hydra.mode != RunMode.MULTIRUN:
        _raise_job_errors([hydra_app.run(PRIMARY_CONFIG_NAME, run_hydra_job, expand_overrides(overrides)).return_value])
        return

    multirun_overrides = _build_multirun_overrides(overrides, first_config)
    root_directories = {_validate_job(job_overrides) for job_overrides in list_job_overrides(multirun_overrides)}
    with add_resume_hint(root_directories.pop() if len(root_directories) == 1 else None):
        batches = hydra_app.multirun(PRIMARY_CONFIG_NAME, run_hydra_job, multirun_overrides)
    _raise_job_errors([job.return_value for batch in batches or [] for job in batch])


def _build_multirun_overrides(overrides: Sequence[str], first_config: DictConfig) -> list[str]:
    """Return the overrides of a multirun, including those that its config lists under `hydra.sweeper.params`."""
    hydra_config = first_config.hydra
    # Hydra does not evaluate `${now:...}` until a job asks, so the directory is fixed here for the resume hint.
    sweep_directory = QuotedString(text=str(hydra_config.sweep.dir), quote=Quote.single).with_quotes()
    defaults = {"hydra.mode": "MULTIRUN", "hydra.sweep.dir": sweep_directory}
    if hydra_config.launcher.get("max_num_timeout") == 0:
        defaults[_MAX_TIMEOUTS_KEY] = str(_DEFAULT_MAX_TIMEOUTS)
    defaults = {**(hydra_config.sweeper.get("params") or {}), **defaults}

    keys = {get_override_key(override) for override in overrides}
    return expand_overrides([*(f"{key}={value}" for key, value in defaults.items() if key not in keys), *overrides])


def _validate_job(overrides: Sequence[str]) -> Path:
    """Raise the errors that one job of a multirun would start with, and return the parent of its directory."""
    config = _compose_job_config(overrides)
    check_single_process(config.hydra.launcher)
    root_directory = get_multirun_directory(config)
    settings = resolve_settings(config)
    filter_available_datasets(settings, log_missing=False)
    return root_directory


def _raise_job_errors(messages: Sequence[str | None]) -> None:
    errors = [message for message in messages if message is not None]
    if not errors:
        return
    if len(messages) == 1:
        raise UserError(errors[0])
    raise UserError(f"{len(errors)} of {len(messages)} jobs failed. The first: {errors[0]}")
