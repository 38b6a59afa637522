"""The searches of `ltta tune`: one per method, with the same streams, metric, algorithm and number of trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ltta.errors import UserError
from ltta.experiment.grid import make_safe_file_name
from ltta.hpo.overrides import format_overrides, get_config_key, merge_overrides, parse_agent_command, parse_overrides
from ltta.hpo.plan import SweepPlan, check_search_space
from ltta.hpo.spec import SWEEPS_DIRECTORY, Metric, ParameterValues, find_search_space, load_sweep_config
from ltta.hpo.splits import DataSplits, choose_data_splits
from ltta.settings.compose import compose_settings
from ltta.settings.method import MethodSettings
from ltta.settings.run import RunSettings

_DEFAULT_OVERRIDES = ("name=tune", "split=val")
_METHOD_KEY_PREFIX = "method."


@dataclass(frozen=True, kw_only=True)
class MethodPlan:
    """One of the compared methods.

    Attributes:
        name: The method's display name.
        settings: The shared settings with only this method, and with its own `output_dir`.
        sweep_plan: Its search, or None if it has no options.
    """

    name: str
    settings: RunSettings
    sweep_plan: SweepPlan | None


@dataclass(frozen=True, kw_only=True)
class TuningPlan:
    """A comparison of tuned methods.

    Attributes:
        settings: The settings that all methods share. Their `output_dir` contains all outputs.
        splits: The data of the trials and of the final evaluation.
        metric: The objective of every search.
        methods: The methods, in the order of the `methods` setting.
    """

    settings: RunSettings
    splits: DataSplits
    metric: Metric
    methods: list[MethodPlan]


def create_tuning_plan(
    cli_overrides: Sequence[str],
    *,
    metric: Metric,
    space_paths: Mapping[str, Path],
    report_on: Sequence[str] = (),
    config_directories: Sequence[Path] = (),
) -> TuningPlan:
    """Find and validate the search space of each method that `cli_overrides` select.

    Args:
        cli_overrides: Hydra overrides, as for `ltta run`.
        metric: The objective of every search.
        space_paths: The sweep files given with `--space`, by a method's display name or name.
        report_on: The datasets that evaluate the best trials. If empty, the trials' datasets are used.
        config_directories: The values of `--config-dir`.

    Raises:
        UserError: If a setting or a search space is invalid, or a method with options has no search space.
    """
    settings = compose_settings(merge_overrides(*_DEFAULT_OVERRIDES, *cli_overrides), config_directories)
    _check_settings(settings, space_paths)
    paths = [_choose_search_space(method, space_paths, config_directories) for method in settings.methods]
    splits = choose_data_splits(settings, report_on)
    settings = settings.model_copy(update={"datasets": splits.selection_datasets})

    method_plans = []
    for method, path in zip(settings.methods, paths, strict=True):
        directory = settings.output_dir / SWEEPS_DIRECTORY / make_safe_file_name([method.display_name])
        method_settings = settings.model_copy(update={"methods": [method], "output_dir": directory})
        sweep_plan = None if path is None else _create_method_sweep_plan(path, method_settings, splits, metric)
        method_plans.append(MethodPlan(name=method.display_name, settings=method_settings, sweep_plan=sweep_plan))
    return TuningPlan(settings=settings, splits=splits, metric=metric, methods=method_plans)


def _check_settings(settings: RunSettings, space_paths: Mapping[str, Path]) -> None:
    if settings.gla:
        raise UserError("ltta tune compares test-time methods, not GLA models. Select them with methods=[...].")
    if any(settings.per_set.values()):
        raise UserError(
            "preset holds options that were tuned per dataset, so the methods' budgets would differ. Remove preset."
        )
    method_names = [name for method in settings.methods for name in (method.display_name, method.name)]
    for name in space_paths:
        if name not in method_names:
            raise UserError(
                f"--space {name}=... is for none of the methods ({', '.join(dict.fromkeys(method_names))}). "
                f"Add {name} to methods=[...]."
            )


def _choose_search_space(
    method: MethodSettings, space_paths: Mapping[str, Path], config_directories: Sequence[Path]
) -> Path | None:
    path = space_paths.get(method.display_name) or space_paths.get(method.name)
    path = path or find_search_space(method.name, config_directories)
    if path is None and method.options:
        raise UserError(
            f"method={method.name} has no search space. Write a sweep file for its options "
            f"({', '.join(method.options)}), and pass --space {method.name}=FILE, or save it as "
            f"{SWEEPS_DIRECTORY}/{method.name}.yaml in the directory of --config-dir."
        )
    return path


def _create_method_sweep_plan(path: Path, settings: RunSettings, splits: DataSplits, metric: Metric) -> SweepPlan:
    """Plan a search over the file's `parameters`. Of the rest of the file, only the method's options apply."""
    sweep = load_sweep_config(path, search_method="bayes").model_copy(update={"metric": metric, "run_cap": None})
    for key in sweep.parameters:
        if not _is_method_key(key):
            raise UserError(
                f"{path} sweeps {key}, but ltta tune searches only method.* keys, so that all methods run on the same "
                "inputs. Remove the key, and set it on the command line."
            )

    fixed_overrides = [
        override for override in parse_agent_command(sweep.command).overrides if _is_method_key(override)
    ]
    method = _apply_overrides(settings.methods[0], fixed_overrides)
    base_settings = settings.model_copy(update={"methods": [method]})
    method_config = method.to_config()
    defaults = {key: method_config.get(_get_option_name(key)) for key in sweep.parameters}

    def build_settings(parameters: ParameterValues) -> RunSettings:
        # A default is already parsed: as an override, the string "1" would become a number.
        changed_parameters = {
            key: value
            for key, value in parameters.items()
            if _get_option_name(key) not in method_config or value != defaults[key]
        }
        trial_method = _apply_overrides(method, format_overrides(changed_parameters))
        return base_settings.model_copy(update={"methods": [trial_method]})

    check_search_space(sweep, base_settings, build_settings)
    return SweepPlan(
        sweep=sweep,
        base_settings=base_settings,
        splits=splits,
        build_settings=build_settings,
        initial_parameters=defaults,
    )


def _apply_overrides(method: MethodSettings, overrides: Sequence[str]) -> MethodSettings:
    return method.with_overrides({_get_option_name(key): value for key, value in parse_overrides(overrides).items()})


def _is_method_key(override: str) -> bool:
    return get_config_key(override).startswith(_METHOD_KEY_PREFIX)


def _get_option_name(key: str) -> str:
    return get_config_key(key).removeprefix(_METHOD_KEY_PREFIX)
