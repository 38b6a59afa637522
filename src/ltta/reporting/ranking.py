"""Ranking the methods on the streams that all of them ran on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

lazy import pandas as pd

from ltta.reporting.aggregation import SeedGroup
from ltta.reporting.baseline import Baseline
from ltta.reporting.cells import Name, format_gain, mark_best_scores
from ltta.reporting.comparison import MAIN_METRICS, MethodRow, collect_rows, describe_groups, list_settings
from ltta.reporting.estimates import Estimate, average_estimates, subtract_estimates
from ltta.reporting.formats import Table
from ltta.reporting.names import METRIC_TITLES
from ltta.reporting.setting import Setting

_RANKING_NOTE = "Methods are ordered by the mean of accuracy and macro-F1."
_INTERVAL_NOTE = "Brackets give the paired 95% confidence interval over seeds."
_INELIGIBLE_NOTE = "Oracles and methods that are not causal are listed, but cannot win."
_MIN_VISIBLE_LEAD = 0.005  # smaller differences round to 0.00


@dataclass(frozen=True, kw_only=True)
class RankedMethod:
    """A method's means over the ranked streams.

    Attributes:
        name: The method's label.
        is_eligible: Whether it can rank first. An oracle or a method that is not causal cannot.
        scores: Its accuracy and macro-F1, by metric.
        mean_score: The mean of both, by which it is ranked.
        gains: Its paired differences from the baseline, by metric. It is empty for the baseline itself.
    """

    name: Name
    is_eligible: bool
    scores: dict[str, Estimate]
    mean_score: Estimate
    gains: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The methods and zero-shot, from best to worst.

    Attributes:
        methods: The ranked methods.
        baseline: What their gains are measured against.
        description: The ranked streams, for a caption.
        notes: What the ranking leaves out.
    """

    methods: list[RankedMethod]
    baseline: Baseline
    description: str
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """One or two sentences that name the winner, its lead, and whether the seeds establish that lead."""
        eligible_methods = [method for method in self.methods if method.is_eligible]
        if len(eligible_methods) < 2:
            return "There is no winner, because no method that is causal and not an oracle is compared with zero-shot."
        first, second = eligible_methods[:2]
        lead = first.mean_score.mean - second.mean_score.mean
        if lead < _MIN_VISIBLE_LEAD:
            return f"{first.name.display} and {second.name.display} tie for first."
        sentence = f"{first.name.display} ranks first, {lead:.2f} points ahead of {second.name.display}."
        paired_lead = subtract_estimates(first.mean_score, second.mean_score)
        interval = paired_lead.interval if paired_lead else None
        if interval is None:
            return f"{sentence} A confidence interval requires two or more seeds, the same in every setting."
        conclusion = "excludes" if interval[0] > 0 else "includes"
        return f"{sentence} The 95% interval of that lead, [{interval[0]:+.2f}, {interval[1]:+.2f}], {conclusion} zero."


def rank_methods(groups: Sequence[SeedGroup], baseline: Baseline) -> Ranking:
    """Rank the methods by their mean score on the streams that they share.

    If no stream is common to all, the ranking uses those of the method with the most streams, and omits the methods
    that lack any of them.
    """
    measured_rows = _collect_measured_rows(groups)
    rows = [row for row in measured_rows if row.source == "method"] or measured_rows
    streams_by_row = [_list_streams(list(row.groups.values())) for row in rows]
    shared_streams = set.intersection(*streams_by_row) or max(streams_by_row, key=len)
    ranked_groups = [
        replace(group, results=results)
        for row, streams in zip(rows, streams_by_row, strict=True)
        if shared_streams <= streams
        for setting, group in row.groups.items()
        if (results := [result for result in group.results if (setting, result.row.seed) in shared_streams])
    ]

    notes = []
    stream_count = len(_list_streams(groups))
    if len(shared_streams) < stream_count:
        notes.append(f"Only the {len(shared_streams)} of {stream_count} streams that these methods share are ranked.")
    omitted_names = [
        row.name.display for row, streams in zip(rows, streams_by_row, strict=True) if not shared_streams <= streams
    ]
    if omitted_names:
        notes.append(f"Not ranked, because they lack some of those streams: {', '.join(omitted_names)}.")

    settings = list_settings(ranked_groups)
    ranked_rows = _collect_measured_rows(ranked_groups)
    methods = [method for row in ranked_rows if (method := _summarize_row(row, settings, baseline))]
    return Ranking(
        methods=sorted(methods, key=lambda method: -method.mean_score.mean),
        baseline=baseline,
        description=describe_groups(ranked_groups, shown_axes=()),
        notes=tuple(notes),
    )


def build_ranking_table(ranking: Ranking) -> Table:
    """Build the table of each method's mean scores and gains, from best to worst."""
    methods = ranking.methods
    is_eligible = [method.is_eligible for method in methods]
    cells = pd.DataFrame({"method": [method.name for method in methods]})
    for metric, title in METRIC_TITLES.items():
        cells[title] = pd.Series(mark_best_scores([method.scores[metric] for method in methods], is_eligible))
    for metric, title in METRIC_TITLES.items():
        cells[f"{title} gain"] = [format_gain(method.gains.get(metric)) for method in methods]

    notes = [_RANKING_NOTE]
    if not all(is_eligible):
        notes.append(_INELIGIBLE_NOTE)
    if any(gain.interval for method in methods for gain in method.gains.values()):
        notes.append(_INTERVAL_NOTE)
    return Table(
        name="ranking",
        title=f"Scores (%) and gains over {ranking.baseline.title}: {ranking.description}",
        cells=cells,
        label_column_count=1,
        notes=(*notes, *ranking.notes),
        has_excluded_rows=not all(is_eligible),
    )


def _collect_measured_rows(groups: Sequence[SeedGroup]) -> list[MethodRow]:
    return [row for row in collect_rows(groups) if row.source != "published"]


def _list_streams(groups: Sequence[SeedGroup]) -> set[tuple[Setting, int]]:
    return {(group.setting, result.row.seed) for group in groups for result in group.results}


def _summarize_row(row: MethodRow, settings: Sequence[Setting], baseline: Baseline) -> RankedMethod | None:
    """Return the row's means, or None if it lacks one of `settings`."""
    scores = {metric: score for metric in MAIN_METRICS if (score := row.estimate(metric, settings))}
    mean_score = average_estimates(list(scores.values()))
    if mean_score is None:
        return None

    gains = {}
    if row.source == "method":
        is_baseline = any(map(baseline.contains, row.groups.values()))
    else:
        is_baseline = baseline.groups_by_setting is None
    for metric in () if is_baseline else MAIN_METRICS:
        gains_by_setting = [
            subtract_estimates(row.estimate(metric, [setting]), baseline.estimate(row.groups[setting], metric))
            for setting in settings
        ]
        if gain := average_estimates(gains_by_setting):
            gains[metric] = gain
    return RankedMethod(name=row.name, is_eligible=row.is_eligible, scores=scores, mean_score=mean_score, gains=gains)
