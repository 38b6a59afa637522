"""Choosing the parameters of each trial.

A trial's parameters depend only on its index and on the results of earlier batches. They are therefore the same for any
number of workers, and after an interruption.

Optuna's samplers draw the points of random and Bayesian searches, through its ask-and-tell interface. The study is
rebuilt for each batch, because Optuna does not store a sampler's random state. Grids do not use `GridSampler`, which
shuffles the points: `--count N` must run the first N points in the order of the sweep file.
"""

import math
from collections.abc import Sequence
from itertools import islice, product

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from ltta.hpo.spec import DEFAULT_TRIAL_COUNT, Parameter, ParameterValues, SweepConfig, check_trial_count
from ltta.hpo.trials import Trial, TrialStatus

TPE_BATCH_SIZE = 4
_TPE_STARTUP_TRIALS = 2 * TPE_BATCH_SIZE
_RANDOM_SEARCH_SEED = 0


def partition_trials(sweep: SweepConfig, requested_count: int | None) -> list[range]:
    """Split the trial indices into batches. The trials of one batch can run concurrently.

    Args:
        sweep: The search to run. Only a Bayesian search has more than one batch.
        requested_count: The value of `--count`, which takes precedence over the file's `run_cap`.

    Raises:
        UserError: If the sweep has more than `MAX_TRIALS` trials.
    """
    trial_count = _count_trials(sweep, requested_count)
    check_trial_count(trial_count)
    batch_size = TPE_BATCH_SIZE if sweep.method == "bayes" else trial_count
    return [range(start, min(start + batch_size, trial_count)) for start in range(0, trial_count, batch_size)]


def suggest_parameters(sweep: SweepConfig, batch: range, earlier_trials: Sequence[Trial]) -> list[ParameterValues]:
    """Return the parameters of each trial in `batch`, given the trials of all earlier batches."""
    if sweep.method == "grid":
        points = islice(product(*_get_grid_axes(sweep)), batch.start, batch.stop)
        return [dict(zip(sweep.parameters, point, strict=True)) for point in points]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {key: _create_distribution(parameter) for key, parameter in sweep.parameters.items()}
    study = optuna.create_study(sampler=_create_sampler(sweep, batch), direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(
            params=_encode_parameters(sweep, trial.parameters),
            distributions=distributions,
            value=sweep.metric.compute_objective(trial.scores),
        )
        for trial in earlier_trials
        if trial.status == TrialStatus.OK and sweep.contains(trial.parameters)
    )
    return [_decode_parameters(sweep, study.ask(distributions).params) for _ in batch]


def _count_trials(sweep: SweepConfig, requested_count: int | None) -> int:
    max_count = requested_count or sweep.run_cap
    if sweep.method != "grid":
        return max_count or DEFAULT_TRIAL_COUNT
    grid_size = math.prod(len(axis) for axis in _get_grid_axes(sweep))
    return min(max_count or grid_size, grid_size)


def _get_grid_axes(sweep: SweepConfig) -> list[list[object]]:
    return [parameter.values or [] for parameter in sweep.parameters.values()]


def _create_sampler(sweep: SweepConfig, batch: range) -> optuna.samplers.BaseSampler:
    if sweep.method == "bayes":
        return optuna.samplers.TPESampler(n_startup_trials=_TPE_STARTUP_TRIALS, seed=batch.start)
    return optuna.samplers.RandomSampler(seed=_RANDOM_SEARCH_SEED)


def _create_distribution(parameter: Parameter) -> BaseDistribution:
    if parameter.values:
        # Optuna's choices must be scalars, but a value may be a list, so the choices are the values' indices.
        return CategoricalDistribution(range(len(parameter.values)))
    assert parameter.min is not None and parameter.max is not None
    if parameter.is_integer_range:
        return IntDistribution(int(parameter.min), int(parameter.max))
    return FloatDistribution(parameter.min, parameter.max, log=parameter.is_logarithmic)


def _encode_parameters(sweep: SweepConfig, values: ParameterValues) -> dict[str, float]:
    return {key: parameter.encode(values[key]) for key, parameter in sweep.parameters.items()}


def _decode_parameters(sweep: SweepConfig, point: dict[str, float]) -> ParameterValues:
    return {key: parameter.decode(point[key]) for key, parameter in sweep.parameters.items()}
