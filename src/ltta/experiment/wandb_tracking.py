"""Starting W&B runs through Lightning's `WandbLogger`, with the user's own W&B settings."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
lazy import wandb

from ltta.errors import UserError
from ltta.experiment.instantiation import check_argument_names, create_component
from ltta.experiment.results import RESULTS_FILE, StreamResult, tabulate_results
from ltta.settings.lightning import ComponentConfig, is_sweep_agent_run
from ltta.utils.file_io import write_text_atomic

logger = logging.getLogger(__name__)

_KEY = "logger.wandb"
_DEFAULT_PROJECT = "ltta"
_MODES = ("offline", "online", "disabled")
_MAX_TAG_LENGTH = 64
_PER_CLASS_COLUMNS = ("dataset", "method", "label", "class", "images", "correct", "zero_shot_correct")
# By default, W&B also records the console, the source code, the git remote and details of the host.
_DEFAULT_SETTINGS = {
    "console": "off",
    "quiet": True,
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
}


@dataclass(frozen=True, kw_only=True)
class RunDescription:
    """The defaults that describe one W&B run. The user's config and W&B settings take precedence."""

    name: str | None
    group: str | None
    job_type: str | None
    tags: Sequence[str]
    hyperparameters: Mapping[str, object]


def check_wandb_config(config: ComponentConfig) -> None:
    """Raise `UserError` if an argument of the W&B logger is unknown, or its mode is invalid."""
    check_argument_names(_KEY, config, WandbLogger, wandb.init)
    if config.get("mode") not in (None, *_MODES):
        raise UserError(f"logger.mode cannot be {config['mode']!r}. Choose from: {', '.join(_MODES)}.")


@contextmanager
def prepare_wandb_environment() -> Iterator[None]:
    """Within the block, turn W&B's error reports off by default, and hide an empty sweep ID, which W&B rejects."""
    original_values = {name: os.environ.get(name) for name in ("WANDB_ERROR_REPORTING", "WANDB_SWEEP_ID")}
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if not is_sweep_agent_run():
        os.environ.pop("WANDB_SWEEP_ID", None)
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class WandbRunFactory:
    """Starts the W&B runs of one command. Use it inside `prepare_wandb_environment`.

    Args:
        config: The config of the `WandbLogger`.
        output_directory: The default location of W&B's files.

    Attributes:
        mode: "offline", "online" or "disabled".
        has_fixed_run_id: Whether an agent or the user has set the run's ID, so that there can be only one run.

    Raises:
        UserError: If the user's W&B settings are invalid.
    """

    def __init__(self, config: ComponentConfig, output_directory: Path) -> None:
        self._config = {key: value for key, value in config.items() if value is not None}
        self._output_directory = output_directory
        with _translate_wandb_errors():
            settings = wandb.setup().settings
        self._user_settings = {name: getattr(settings, name) for name in settings.model_fields_set}
        self.mode = self._resolve_mode()
        run_ids = (self._config.get("id"), self._config.get("version"), settings.run_id)
        self.has_fixed_run_id = is_sweep_agent_run() or any(run_ids)

    @contextmanager
    def open_run(self, description: RunDescription, run_id_path: Path | None = None) -> Iterator[WandbLogger]:
        """Start a run, and finish it after the block, with exit code 1 if that raises.

        Args:
            description: The run's default name, group and tags, and its config.
            run_id_path: The file that keeps the ID of an online run, so that a resumed stream continues that run.

        Raises:
            UserError: If W&B cannot start the run.
        """
        config = self._build_logger_config(description)
        if run_id_path is not None and self.mode == "online":
            config["id"] = _load_or_create_run_id(run_id_path)
        run_config = {**description.hyperparameters, **config.pop("config", {})}
        wandb_logger = create_component(_KEY, config, WandbLogger, config=run_config)
        with _translate_wandb_errors():
            run = wandb_logger.experiment
        with run:
            yield wandb_logger

    def _resolve_mode(self) -> str:
        """Return "online" only if the config or an agent asks for it, and none of the user's settings objects."""
        # W&B reads its environment only once per process.
        user_modes = {self._user_settings.get("mode"), os.environ.get("WANDB_MODE")}
        config_mode = self._config.get("mode")
        if "offline" in self._config and config_mode in (None, "online"):
            config_mode = "offline" if self._config["offline"] else "online"

        if "disabled" in (config_mode, *user_modes):
            return "disabled"
        if not user_modes.isdisjoint({"offline", "dryrun"}):
            if config_mode == "online":
                logger.warning(
                    "W&B stays offline despite logger.mode=online, because of WANDB_MODE or `wandb offline`."
                )
            return "offline"
        if config_mode is not None:
            return config_mode
        if is_sweep_agent_run():
            return "online"
        if "online" in user_modes:
            logger.warning("W&B logs offline, although its own mode is online. To upload, add logger.mode=online.")
        return "offline"

    def _build_logger_config(self, description: RunDescription) -> dict[str, Any]:
        user_settings = self._user_settings
        defaults = {
            "save_dir": self._config.get("dir") or user_settings.get("root_dir") or str(self._output_directory),
            "project": user_settings.get("project") or _DEFAULT_PROJECT,
            "name": user_settings.get("run_name") or description.name,
            "group": user_settings.get("run_group") or description.group,
            "job_type": user_settings.get("run_job_type") or description.job_type,
            "resume": user_settings.get("resume") or ("allow" if self.mode == "online" else None),
        }
        config_tags = self._config.get("tags", [])
        tags = [
            *(tag[:_MAX_TAG_LENGTH] for tag in description.tags),
            *(user_settings.get("run_tags") or ()),
            *(config_tags if isinstance(config_tags, list) else [config_tags]),
        ]
        # An online run may have to prompt for a login, and prints its URL.
        all_settings = _DEFAULT_SETTINGS | {"silent": self.mode != "online"}
        default_settings = {name: value for name, value in all_settings.items() if name not in user_settings}
        return {
            **defaults,
            **self._config,
            "mode": self.mode,
            "offline": False,  # True would set WANDB_MODE for the whole process.
            "tags": list(dict.fromkeys(str(tag) for tag in tags if tag != "")),
            "settings": default_settings | self._config.get("settings", {}),
        }


def log_result_tables(wandb_logger: WandbLogger, results: Sequence[StreamResult]) -> None:
    """Log the rows of results.csv as the table "results", and the counts per class as "per_class"."""
    columns, rows = tabulate_results(results)
    wandb_logger.experiment.log(
        {"results": wandb.Table([*columns], [*rows]), "per_class": _build_per_class_table(results)}
    )


def log_results_file(wandb_logger: WandbLogger, output_directory: Path) -> None:
    """Log results.csv as an artifact."""
    run = wandb_logger.experiment
    artifact = wandb.Artifact(f"results-{run.id}", type="results")
    artifact.add_file(str(output_directory / RESULTS_FILE))
    run.log_artifact(artifact)


@contextmanager
def _translate_wandb_errors() -> Iterator[None]:
    try:
        yield
    except (wandb.errors.Error, ValueError) as error:
        raise UserError(
            f"W&B did not start: {error}\nCheck the logger settings and WANDB_* variables. "
            "Online runs need `wandb login`; logger.mode=offline needs no account."
        ) from error


def _load_or_create_run_id(path: Path) -> str:
    if not path.exists():
        write_text_atomic(path, secrets.token_hex(8))
    return path.read_text().strip()


def _build_per_class_table(results: Sequence[StreamResult]) -> wandb.Table:
    """Sum the per-class counts over all streams of each dataset and method."""
    totals: dict[tuple[str, str, int, str], list[int]] = {}
    for result in results:
        for label, class_name in enumerate(result.class_names):
            counts = totals.setdefault((result.row.dataset, result.row.method, label, class_name), [0, 0, 0])
            counts[0] += result.class_counts[label]
            counts[1] += result.correct_counts[label]
            counts[2] += result.zero_shot_correct_counts[label]
    return wandb.Table([*_PER_CLASS_COLUMNS], [[*key, *counts] for key, counts in totals.items()])
