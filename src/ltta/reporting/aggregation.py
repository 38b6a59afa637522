"""Merging runs, and grouping the streams that differ only in their seed."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

lazy import pandas as pd

from ltta.errors import UserError
from ltta.experiment.results import ResultRow, StreamResult
from ltta.reporting.cells import Name
from ltta.reporting.estimates import Estimate
from ltta.reporting.names import MethodLabel, get_encoder_title
from ltta.reporting.setting import Setting, to_text
from ltta.settings.lightning import STAGES_BY_CALLBACK_NAME
from ltta.utils.hashing import compute_fingerprint

ZERO_SHOT_METHOD = "zero_shot"

_HASH_LENGTH = 8
_SIGNIFICANT_DIGITS = 4
_SOURCE_OPTION = "source"
_RUN_OPTION = "run"


@dataclass(frozen=True)
class SeedGroup:
    """The results of one method variant on streams that differ only in their seed.

    Attributes:
        method_label: What distinguishes the variant.
        results: One result per seed.
    """

    method_label: MethodLabel
    results: list[StreamResult]

    @property
    def label(self) -> str:
        """The method's name, followed by the options that distinguish it from other variants, and its caveats."""
        return self.method_label.name.text

    @property
    def variant_name(self) -> Name:
        """The name of the variant in tables that show the number of shots as a setting."""
        return self.method_label.without_option("shots").name

    @property
    def row(self) -> ResultRow:
        """The first seed's row, whose settings are those of every seed."""
        return self.results[0].row

    @cached_property
    def setting(self) -> Setting:
        """The dataset and stream settings."""
        return Setting.from_row(self.row)

    @property
    def input_fingerprints(self) -> frozenset[str]:
        """A key that is equal for groups with the same images, labels, prompts, encoder and seeds."""
        return frozenset(result.input_fingerprint for result in self.results)

    @property
    def is_eligible(self) -> bool:
        """Whether its scores can be the best of a table. Those of an oracle or of a non-causal method cannot."""
        return not self.row.oracle and not (self.row.look_ahead and self.row.whole_set)

    def estimate(self, column: str) -> Estimate | None:
        """Return the mean over seeds of a numeric column of results.csv, or None if no seed has a value in it."""
        values = {result.row.seed: getattr(result.row, column, None) for result in self.results}
        return Estimate.from_seeds({seed: value for seed, value in values.items() if value is not None})


def merge_runs(results_by_run: Mapping[Path, Sequence[StreamResult]]) -> list[StreamResult]:
    """Concatenate the results of several runs, keeping one copy of each stream that they have in common.

    Two runs can have the same recorded settings but different predictions, for example if a method's code changed
    before its hash was recorded. Both are then kept, and that method's label names the run directory.

    Raises:
        UserError: If two results have the same settings but different images or prompts.
    """
    conflicts = _find_conflicting_runs(results_by_run)
    unique_results: dict[tuple[str, int], StreamResult] = {}
    for run_directory, results in results_by_run.items():
        for result in results:
            if (run_directory, result.row.method) in conflicts:
                result = result.model_copy(update={"options": {**result.options, _RUN_OPTION: str(run_directory)}})
            unique_results.setdefault(_compute_stream_key(result), result)
    return list(unique_results.values())


def group_by_seed(results: Sequence[StreamResult]) -> list[SeedGroup]:
    """Group the results that differ only in their seed, in order of first appearance."""
    streams = pd.DataFrame(
        {
            "result": result,
            "group_key": _compute_group_key(result),
            "method_key": _compute_method_key(result.row),
            "dataset_key": compute_fingerprint(result.row.dataset, result.row.backbone),
        }
        for result in results
    )
    differing_options: dict[Hashable, list[str]] = {
        method_key: _find_differing_options(method_streams)
        for method_key, method_streams in streams.groupby("method_key")
    }

    variants = [
        (differing_options[method_key], seed_results.tolist())
        for (method_key, _), seed_results in streams.groupby(["method_key", "group_key"], sort=False)["result"]
    ]
    exact_labels = [_build_method_label(results[0], names, round_values=False) for names, results in variants]
    rounded_labels = [_build_method_label(results[0], names, round_values=True) for names, results in variants]
    labels = rounded_labels if len(set(rounded_labels)) == len(set(exact_labels)) else exact_labels
    return [SeedGroup(label, results) for label, (_, results) in zip(labels, variants, strict=True)]


def partition_groups[Key: Hashable](
    groups: Iterable[SeedGroup], get_key: Callable[[SeedGroup], Key]
) -> dict[Key, list[SeedGroup]]:
    """Split `groups` by key, in order of first appearance."""
    groups_by_key: dict[Key, list[SeedGroup]] = {}
    for group in groups:
        groups_by_key.setdefault(get_key(group), []).append(group)
    return groups_by_key


def round_option(value: object) -> object:
    """Round a float to four significant digits, for display. Other values are returned unchanged."""
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value


def _get_caveats(row: ResultRow) -> tuple[Name, ...]:
    """Return the conditions that a reader must know before comparing this method with another."""
    caveats: list[str | Name] = []
    if row.method == ZERO_SHOT_METHOD and row.views > 1:
        caveats.append(f"mean of {row.views} views")
    if row.ablation != "none":
        caveats.append(f"without {row.ablation}")
    if row.partner != "none":
        caveats.append(Name(f"with {row.partner}", f"with {get_encoder_title(row.partner)}"))
    if row.prior != "none":
        caveats.append(f"from {to_text(row.prior)}")
    if row.tuned_on_test:
        caveats.append(Name("tuned per dataset on test labels", "tuned on test labels"))
    if row.oracle:
        caveats.append("oracle")
    if row.look_ahead:
        caveats.append("not causal" if row.whole_set else "looks ahead")
    return tuple(Name(caveat, caveat) if isinstance(caveat, str) else caveat for caveat in caveats)


def _compute_method_key(row: ResultRow) -> str:
    return compute_fingerprint(row.method, [caveat.text for caveat in _get_caveats(row)])


def _get_variant_options(result: StreamResult) -> dict[str, object]:
    """Return the values that can distinguish two variants of one method."""
    row = result.row
    options: dict[str, object] = {"views": row.views, "weights": row.weights_sha256[:_HASH_LENGTH], **result.options}
    # The `ablation` column already shows which stage callbacks are absent.
    options["callbacks"] = " ".join(
        name for name in str(options.get("callbacks", "")).split() if name not in STAGES_BY_CALLBACK_NAME
    )
    if row.source_hash is not None:
        options[_SOURCE_OPTION] = row.source_hash[:_HASH_LENGTH]
    return options


def _find_conflicting_runs(results_by_run: Mapping[Path, Sequence[StreamResult]]) -> set[tuple[Path, str]]:
    """Return the run directory and method of each stream that another run repeats with different predictions."""
    copies_by_stream: dict[tuple[str, int], list[tuple[Path, StreamResult]]] = {}
    for run_directory, results in results_by_run.items():
        for result in results:
            copies_by_stream.setdefault(_compute_stream_key(result), []).append((run_directory, result))

    conflicts = set()
    for copies in copies_by_stream.values():
        row = copies[0][1].row
        if len({result.input_fingerprint for _, result in copies}) > 1:
            raise UserError(
                f"These runs used different images or prompts for dataset={row.dataset}. Report them separately."
            )
        if len({compute_fingerprint(result.correct_counts, result.confusions) for _, result in copies}) > 1:
            conflicts |= {(run_directory, row.method) for run_directory, _ in copies}
    return conflicts


def _compute_stream_key(result: StreamResult) -> tuple[str, int]:
    return _compute_group_key(result), result.row.seed


def _compute_group_key(result: StreamResult) -> str:
    settings = [*Setting.from_row(result.row).values, result.row.prompts]
    return compute_fingerprint(settings, _compute_method_key(result.row), _get_variant_options(result))


def _find_differing_options(method_streams: pd.DataFrame) -> list[str]:
    """Return the options that differ between a method's streams on the same dataset and backbone.

    Options may differ between datasets under one label, as with a preset. The source code may not.
    """
    source_hashes = {result.row.source_hash for result in method_streams["result"]}
    differing_options = [_SOURCE_OPTION] if len(source_hashes) > 1 else []
    for _, results in method_streams.groupby("dataset_key", sort=False)["result"]:
        first_options, *other_variants = map(_get_variant_options, results)
        for options in other_variants:
            names = first_options | options
            differing_options += [name for name in names if first_options.get(name) != options.get(name)]
    return list(dict.fromkeys(differing_options))


def _build_method_label(result: StreamResult, option_names: Sequence[str], *, round_values: bool) -> MethodLabel:
    options = _get_variant_options(result)
    values = {name: options[name] for name in option_names if options.get(name, "") != ""}
    return MethodLabel(
        method=to_text(result.row.method),
        options=tuple(
            (name, to_text(round_option(value) if round_values else value)) for name, value in values.items()
        ),
        caveats=_get_caveats(result.row),
    )
