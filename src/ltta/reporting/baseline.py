"""The method that gains are measured against."""

from collections.abc import Sequence
from dataclasses import dataclass

from ltta.errors import UserError, make_unknown_name_error
from ltta.experiment.results import StreamResult
from ltta.reporting.aggregation import ZERO_SHOT_METHOD, SeedGroup, partition_groups
from ltta.reporting.cells import Name
from ltta.reporting.comparison import ZERO_SHOT_NAME
from ltta.reporting.estimates import Estimate, subtract_estimates
from ltta.reporting.setting import Setting


@dataclass(frozen=True)
class Baseline:
    """A method variant, or zero-shot with each method's own prompts.

    Attributes:
        name: The name of the variant.
        groups_by_setting: Its results, or None for zero-shot, whose scores are part of every result.
    """

    name: Name
    groups_by_setting: dict[Setting, list[SeedGroup]] | None = None

    @property
    def title(self) -> str:
        """The name inside a sentence."""
        return self.name.text if self.groups_by_setting is None else self.name.display

    def estimate(self, group: SeedGroup, metric: str) -> Estimate | None:
        """Return the baseline's `metric` on those of the group's streams that it also ran on."""
        if self.groups_by_setting is None:
            return group.estimate(f"zero_shot_{metric}")
        candidates = [result for other in self.groups_by_setting.get(group.setting, []) for result in other.results]
        paired_results = [paired for result in group.results if (paired := _find_paired_result(result, candidates))]
        return SeedGroup(group.method_label, paired_results).estimate(metric)

    def estimate_gain(self, group: SeedGroup, metric: str) -> Estimate | None:
        """Return the paired difference between the group's `metric` and the baseline's."""
        return subtract_estimates(group.estimate(metric), self.estimate(group, metric))

    def contains(self, group: SeedGroup) -> bool:
        """Return whether `group` is one of the baseline's own."""
        return self.groups_by_setting is not None and group.variant_name == self.name


ZERO_SHOT_BASELINE = Baseline(ZERO_SHOT_NAME)


def find_baseline(groups: Sequence[SeedGroup], name: str | None) -> Baseline:
    """Return the variant whose label is `name`, or else the only variant of the method `name`. None is zero-shot.

    Raises:
        UserError: If no variant matches, or several do.
    """
    if name in (None, ZERO_SHOT_METHOD, ZERO_SHOT_NAME.text, ZERO_SHOT_NAME.display):
        return ZERO_SHOT_BASELINE
    variants = partition_groups(groups, lambda group: group.variant_name)
    matches = [variant for variant in variants if name in (variant.text, variant.display)]
    matches = matches or [variant for variant, members in variants.items() if members[0].row.method == name]
    if not matches:
        raise make_unknown_name_error("--baseline", str(name), {ZERO_SHOT_METHOD, *map(str, variants)})
    if len(matches) > 1:
        labels = ", ".join(f"'{variant}'" for variant in matches)
        raise UserError(f"--baseline {name} matches {len(matches)} variants. Pass one of these labels: {labels}.")
    return Baseline(matches[0], partition_groups(variants[matches[0]], lambda group: group.setting))


def _find_paired_result(result: StreamResult, candidates: Sequence[StreamResult]) -> StreamResult | None:
    """Return the candidate with the same images and prompts, or else the only one with the same images."""
    same_stream = [
        candidate
        for candidate in candidates
        if (candidate.row.seed, candidate.class_names, candidate.class_counts)
        == (result.row.seed, result.class_names, result.class_counts)
    ]
    matches = [candidate for candidate in same_stream if candidate.row.prompts == result.row.prompts] or same_stream
    return matches[0] if len(matches) == 1 else None
