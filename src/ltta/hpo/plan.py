"""A sweep file combined with the command line, and validated before any trial runs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ltta.errors import UserError
from ltta.hpo.directories import get_trial_directory, get_winner_directory
from ltta.hpo.overrides import format_overrides, get_config_key, merge_overrides, parse_agent_command
from ltta.hpo.spec import ParameterValues, SweepConfig
from ltta.hpo.splits import DataSplits, choose_data_splits
from ltta.hpo.trials import Trial
from ltta.settings.compose import compose_settings
from ltta.settings.run import RunSettings

logger = logging.getLogger(__name__)

_DEFAULT_OVERRIDES = ("name=sweep", "split=val")
_DATASET_KEYS = ("datasets", "data_root")
_DETECTION_METRIC_SUFFIXES = ("auroc", "fpr95")

type SettingsBuilder = Callable[[ParameterValues], RunSettings]
"""Applies a trial's parameters to the shared settings. It raises `UserError` if one is invalid."""


@dataclass(frozen=True, kw_only=True)
class SweepPlan:
    """Everything that determines the trials of one search.

    Attributes:
        sweep: The search space, algorithm and metric.
        base_settings: The settings that all trials share. Their `output_dir` contains all outputs of the sweep.
        splits: The data of the trials and of the final evaluation.
        build_settings: Applies a trial's parameters to `base_settings`.
        initial_parameters: If set, the parameters of trial 0. They need not be in the search space.
    """

    sweep: SweepConfig
    base_settings: RunSettings
    splits: DataSplits
    build_settings: SettingsBuilder
    initial_parameters: ParameterValues | None = None

    @property
    def output_directory(self) -> Path:
        """The directory that contains all outputs of the sweep."""
        return self.base_settings.output_dir

    def build_trial_settings(self, trial: Trial) -> RunSettings:
        """Return the settings of a trial's run.

        Raises:
            UserError: If one of the trial's parameters is invalid.
        """
        trial_directory = get_trial_directory(self.output_directory, trial.index)
        return self.splits.apply_selection_data(self.build_settings(trial.parameters), trial_directory)

    def build_evaluation_settings(self, best_trial: Trial) -> RunSettings:
        """Return the settings that evaluate `best_trial` on the test streams."""
        winner_directory = get_winner_directory(self.output_directory, best_trial.index)
        return self.splits.apply_evaluation_data(self.build_settings(best_trial.parameters), winner_directory)


def create_sweep_plan(
    sweep: SweepConfig,
    cli_overrides: Sequence[str],
    *,
    report_on: Sequence[str] = (),
    config_directories: Sequence[Path] = (),
) -> SweepPlan:
    """Combine a sweep file with the command line, and validate the result.

    Args:
        sweep: The sweep file.
        cli_overrides: Hydra overrides, which take precedence over those in the file's `command`.
        report_on: The datasets that evaluate the best trial. If empty, the trials' datasets are used.
        config_directories: The values of `--config-dir`, which precede those in the file's `command`.

    Raises:
        UserError: If an override sets a swept key, the settings are not those of one test-time method, the swept keys
            do not apply to them, or a dataset is missing.
    """
    _check_no_swept_key_overridden(sweep, cli_overrides)
    command = parse_agent_command(sweep.command)
    if command.environment:
        names = ", ".join(map(get_config_key, command.environment))
        logger.warning("A local sweep ignores the environment variables in `command`. Set them in the shell: %s", names)

    # `load_sweep_config` has checked that these keys are constant.
    dataset_parameters = {key: value for key, value in sweep.get_sample_point(0).items() if key in _DATASET_KEYS}
    overrides = [*_DEFAULT_OVERRIDES, *command.overrides, *cli_overrides, *format_overrides(dataset_parameters)]
    all_directories = [*config_directories, *command.config_directories]

    def build_settings(parameters: ParameterValues) -> RunSettings:
        settings = compose_settings(merge_overrides(*overrides, *format_overrides(parameters)), all_directories)
        if len(settings.methods) > 1 or settings.gla:
            raise UserError("A sweep tunes one test-time method. Select it with method=NAME, or use ltta tune.")
        return settings

    settings = build_settings({})
    check_search_space(sweep, settings, build_settings)
    splits = choose_data_splits(settings, report_on)
    return SweepPlan(
        sweep=sweep,
        base_settings=settings.model_copy(update={"datasets": splits.selection_datasets}),
        splits=splits,
        build_settings=build_settings,
    )


def check_search_space(sweep: SweepConfig, base_settings: RunSettings, build_settings: SettingsBuilder) -> None:
    """Reject a search space in which all trials would fail, or in which a key would have no effect.

    A single invalid value is accepted, and fails only its own trials.

    Raises:
        UserError: If the space is rejected.
    """
    point, settings = _find_valid_point(sweep, base_settings, build_settings)
    if sweep.metric.name.endswith(_DETECTION_METRIC_SUFFIXES) and set(settings.unknowns) <= {"none"}:
        raise UserError(
            f"metric.name={sweep.metric.name} needs images of unknown classes. "
            "Set unknowns=[...], or choose another metric."
        )
    for key, parameter in sweep.parameters.items():
        config_key = get_config_key(key)
        if config_key == "method.views" and settings.views is not None:
            raise UserError(f"The sweep sets method.views, which views={settings.views} overrides. Remove one of them.")
        # Method options are stored in the results, so they always have an effect.
        if parameter.is_constant or config_key.startswith("method."):
            continue
        variants = ({**point, key: value} for value in parameter.list_sample_values())
        if not any(_changes_results(variant, settings, build_settings) for variant in variants):
            raise UserError(
                f"{key} cannot be swept: its values give identical results, or another setting overrides it. "
                "Remove it from the sweep file, or remove that setting."
            )


def _find_valid_point(
    sweep: SweepConfig, base_settings: RunSettings, build_settings: SettingsBuilder
) -> tuple[ParameterValues, RunSettings]:
    errors = []
    point_count = max(len(parameter.list_sample_values()) for parameter in sweep.parameters.values())
    for index in range(point_count):
        point = sweep.get_sample_point(index)
        try:
            return point, build_settings(point)
        except UserError as error:
            errors.append(error)
    method_name = base_settings.methods[0].name
    raise UserError(
        f"The search space is invalid for method={method_name}: {errors[0]}\n"
        "Correct the sweep file, or select the method that it was written for."
    ) from errors[0]


def _changes_results(parameters: ParameterValues, reference: RunSettings, build_settings: SettingsBuilder) -> bool:
    try:
        settings = build_settings(parameters)
    except UserError:
        return True  # The trial will fail, and record this error.
    return settings.get_result_affecting_settings() != reference.get_result_affecting_settings()


def _check_no_swept_key_overridden(sweep: SweepConfig, cli_overrides: Sequence[str]) -> None:
    override_keys = {get_config_key(override) for override in cli_overrides}
    for key in sweep.parameters:
        if get_config_key(key) in override_keys:
            raise UserError(f"The sweep sets {key}. Remove it from the command line or from the sweep file.")
