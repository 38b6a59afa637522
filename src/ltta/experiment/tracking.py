"""Experiment tracking: the Lightning loggers of each method and stream. docs/tracking.md lists what they receive."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from ltta.errors import UserError
from ltta.experiment.grid import Job
from ltta.experiment.hyperparameters import collect_job_hyperparameters, collect_run_hyperparameters, flatten_mapping
from ltta.experiment.instantiation import create_component, import_component
from ltta.experiment.results import METRIC_COLUMNS, StreamResult, compute_mean_metrics, get_stream_directory
from ltta.experiment.wandb_tracking import (
    RunDescription,
    WandbRunFactory,
    check_wandb_config,
    log_result_tables,
    log_results_file,
    prepare_wandb_environment,
)
from ltta.settings.lightning import TARGET_KEY, WANDB_LOGGER_TARGET, ComponentConfig, is_sweep_agent_run
from ltta.settings.run import RunSettings
from ltta.utils.formats import Payload
from ltta.utils.hashing import compute_fingerprint

_RUN_ID_FILE = "wandb_run_id.txt"
_MAX_LABEL_LENGTH = 50  # W&B limits a group to 128 characters, and a job type to 64.


class Tracker:
    """Creates the loggers of each job, and logs its result. Use `open_tracker` to create one.

    W&B gets one run per job, unless the run's ID is fixed, as under a sweep agent. Then all jobs share one run.

    Args:
        settings: The settings of the run.
        run_config: The content of config.yaml, with the weights of the encoders and the library versions.
        exit_stack: Receives what must be closed after the last job.
    """

    def __init__(self, settings: RunSettings, run_config: Payload, exit_stack: ExitStack) -> None:
        self._settings = settings
        self._encoder_metadata = run_config["backbones"]
        self._versions = flatten_mapping({"versions": run_config["versions"]})
        self._stream_loggers: list[Logger] = []
        self._has_result = False
        self._wandb_runs: WandbRunFactory | None = None
        self._shared_logger: WandbLogger | None = None

        wandb_config, self._logger_configs = _split_wandb_config(settings.logger)
        if wandb_config is None and is_sweep_agent_run():
            wandb_config = {TARGET_KEY: WANDB_LOGGER_TARGET}
        if wandb_config is not None:
            exit_stack.enter_context(prepare_wandb_environment())
            self._wandb_runs = WandbRunFactory(wandb_config, settings.output_dir)
            if self._wandb_runs.has_fixed_run_id:
                self._shared_logger = exit_stack.enter_context(self._wandb_runs.open_run(self._describe_shared_run()))
                # The position restarts with each stream, so the x-axis is W&B's own step, which concatenates them.
                self._shared_logger.experiment.define_metric("*", overwrite=True)

    @contextmanager
    def open_stream(self, job: Job) -> Iterator[list[Logger]]:
        """Yield the loggers for `job`. They end as failed unless the block calls `log_result`.

        Raises:
            UserError: If a logger cannot be started.
        """
        self._has_result = False
        with ExitStack() as stack:
            self._stream_loggers = self._open_stream_loggers(job, stack)
            yield [*self._stream_loggers, *([self._shared_logger] if self._shared_logger else [])]

    def log_result(self, result: StreamResult) -> None:
        """Log the final scores of the open stream, under the names of their columns in results.csv."""
        for logger in self._stream_loggers:
            logger.log_metrics(compute_mean_metrics([result], METRIC_COLUMNS), step=result.row.images)
            if isinstance(logger, WandbLogger):
                log_result_tables(logger, [result])
        self._has_result = True

    def log_summary(self, results: Sequence[StreamResult], *, is_complete: bool) -> None:
        """Log the tables to a shared W&B run, and each method's mean scores if no stream failed (`is_complete`)."""
        if self._shared_logger is None or not results:
            return
        log_result_tables(self._shared_logger, results)
        log_results_file(self._shared_logger, self._settings.output_dir)
        # A sweep must not rank a trial by the subset of its streams that succeeded.
        if is_complete:
            self._shared_logger.log_metrics(_compute_means_by_method(results))
        else:
            self._shared_logger.experiment.finish(exit_code=1)

    def _open_stream_loggers(self, job: Job, stack: ExitStack) -> list[Logger]:
        has_own_wandb_run = self._wandb_runs is not None and self._shared_logger is None
        if not self._logger_configs and not has_own_wandb_run:
            return []
        hyperparameters = collect_job_hyperparameters(job, self._settings, self._encoder_metadata)
        loggers: list[Logger] = []
        if self._wandb_runs is not None and has_own_wandb_run:
            run_id_path = get_stream_directory(self._settings.output_dir, job.name) / _RUN_ID_FILE
            loggers.append(
                stack.enter_context(self._wandb_runs.open_run(self._describe_job_run(hyperparameters), run_id_path))
            )
            stack.callback(self._finalize_logger, loggers[-1])
        for name, config in self._logger_configs.items():
            logger = _create_logger(name, config, self._settings.output_dir, run_name=job.name)
            stack.callback(self._finalize_logger, logger)
            logger.log_hyperparams(hyperparameters | self._versions)
            loggers.append(logger)
        return loggers

    def _finalize_logger(self, logger: Logger) -> None:
        logger.finalize("success" if self._has_result else "failed")
        if isinstance(logger, WandbLogger) and not self._has_result:
            logger.experiment.finish(exit_code=1)

    def _describe_job_run(self, hyperparameters: Mapping[str, Any]) -> RunDescription:
        method = hyperparameters["method"][:_MAX_LABEL_LENGTH]
        dataset = hyperparameters["dataset"][:_MAX_LABEL_LENGTH]
        title = f"{method}-{dataset}-imb{hyperparameters['imbalance']:g}"
        # The fingerprint keeps apart runs with the same title, such as those with other options or another backbone.
        fingerprint = compute_fingerprint({**hyperparameters, "seed": None, "device": None})
        return RunDescription(
            name=f"{title}-seed{hyperparameters['seed']}",
            group=f"{title}-{fingerprint[:6]}",
            job_type=method,
            tags=[self._settings.name, method, dataset],
            hyperparameters={**hyperparameters, **self._versions},
        )

    def _describe_shared_run(self) -> RunDescription:
        hyperparameters = collect_run_hyperparameters(self._settings, self._encoder_metadata)
        return RunDescription(
            name=None,
            group=None,
            job_type=None,
            tags=[self._settings.name],
            hyperparameters=hyperparameters | self._versions,
        )


@contextmanager
def open_tracker(settings: RunSettings, run_config: Payload) -> Iterator[Tracker]:
    """Yield the tracker for `settings.logger`. Under a W&B sweep agent, it always includes W&B.

    Args:
        settings: The settings of the run.
        run_config: The content of config.yaml.

    Raises:
        UserError: If W&B cannot be started.
    """
    with ExitStack() as exit_stack:
        yield Tracker(settings, run_config, exit_stack)


def check_loggers(configs: Mapping[str, ComponentConfig], scratch_directory: Path) -> None:
    """Raise `UserError` if a logger cannot be created. No run is started, and only `scratch_directory` is written."""
    wandb_config, other_configs = _split_wandb_config(configs)
    if wandb_config is not None:
        with prepare_wandb_environment():
            check_wandb_config(wandb_config)
    for name, config in other_configs.items():
        _create_logger(name, config, scratch_directory, run_name="check")


def _split_wandb_config(
    configs: Mapping[str, ComponentConfig],
) -> tuple[ComponentConfig | None, dict[str, ComponentConfig]]:
    """Return the config of the `WandbLogger` if there is one, and those of the other loggers."""
    wandb_config = None
    other_configs = {}
    for name, config in configs.items():
        target = import_component(f"logger.{name}", config)
        if not (isinstance(target, type) and issubclass(target, WandbLogger)):
            other_configs[name] = config
        elif wandb_config is None:
            wandb_config = config
        else:
            raise UserError(f"logger.{name} is a second WandbLogger, but a process has one active W&B run. Remove it.")
    return wandb_config, other_configs


def _create_logger(name: str, config: ComponentConfig, output_directory: Path, run_name: str) -> Logger:
    """Create a logger. Its `save_dir` and `name`, if it has these parameters, default to values for this job."""
    key = f"logger.{name}"
    parameters = inspect.signature(import_component(key, config)).parameters
    defaults = {"save_dir": str(output_directory / name), "name": run_name}
    arguments = {
        parameter: value
        for parameter, value in defaults.items()
        if parameter in parameters and config.get(parameter) is None
    }
    return create_component(key, config, Logger, **arguments)  # type: ignore[type-abstract]


def _compute_means_by_method(results: Sequence[StreamResult]) -> dict[str, float]:
    """Return the mean scores by column name, prefixed with the method's name if there are several methods."""
    method_names = list(dict.fromkeys(result.row.method for result in results))
    if len(method_names) == 1:
        return compute_mean_metrics(results, METRIC_COLUMNS)
    means = {}
    for method_name in method_names:
        method_results = [result for result in results if result.row.method == method_name]
        for column, mean in compute_mean_metrics(method_results, METRIC_COLUMNS).items():
            means[f"{method_name}/{column}"] = mean
    return means
