"""The values of table cells, which each export format renders in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ltta.reporting.estimates import Estimate

MISSING_VALUE = "–"


@dataclass(frozen=True)
class Name:
    """The name of a method, dataset or setting.

    Attributes:
        text: The spelling of the settings and of results.csv, for the terminal, Markdown and CSV.
        display: The spelling for a reader, for LaTeX, HTML and figures.
    """

    text: str
    display: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Score:
    """A metric in percent, and whether it is the best of those that it is compared with."""

    estimate: Estimate
    is_best: bool = False

    @property
    def mean_text(self) -> str:
        """The mean, as every format prints it."""
        return f"{self.estimate.mean:.2f}"

    @property
    def std_text(self) -> str:
        """The standard deviation over seeds, or an empty string if it is undefined."""
        std = self.estimate.std
        return "" if std is None else f"{std:.2f}"

    def __str__(self) -> str:
        return " ± ".join(filter(None, (self.mean_text, self.std_text)))


@dataclass(frozen=True)
class ScoreSet:
    """One score per element of `Table.metric_names`. LaTeX and HTML give each its own column."""

    scores: tuple[Score | None, ...]

    def __str__(self) -> str:
        return " / ".join(MISSING_VALUE if score is None else score.mean_text for score in self.scores)


type Cell = str | Name | Score | ScoreSet


def get_display_text(cell: Cell) -> str:
    """Return the text of a cell for a reader."""
    return cell.display if isinstance(cell, Name) else str(cell)


def split_cell(cell: Cell, column_count: int) -> list[str | Name | Score]:
    """Return the `column_count` single-valued cells that LaTeX and HTML show for `cell`."""
    if isinstance(cell, ScoreSet):
        return [score or MISSING_VALUE for score in cell.scores]
    return [cell] * column_count


def mark_best_scores(
    estimates: Sequence[Estimate | None], is_eligible: Sequence[bool], *, lower_is_better: bool = False
) -> list[Score | None]:
    """Convert estimates to scores, and mark the best eligible one and those that print the same.

    None is marked if fewer than two are eligible.
    """
    scores = [Score(estimate) if estimate else None for estimate in estimates]
    pairs = enumerate(zip(scores, is_eligible, strict=True))
    candidates = {index: score for index, (score, eligible) in pairs if score is not None and eligible}
    if len(candidates) < 2:
        return scores
    select_best = min if lower_is_better else max
    best_score = select_best(candidates.values(), key=lambda score: score.estimate.mean)
    for index, score in candidates.items():
        scores[index] = replace(score, is_best=score.mean_text == best_score.mean_text)
    return scores


def format_gain(gain: Estimate | None) -> str:
    """Format a paired difference with its 95% confidence interval, as in "+1.20 [+0.80, +1.60]"."""
    if gain is None:
        return MISSING_VALUE
    interval = gain.interval
    if interval is None:
        return f"{gain.mean:+.2f}"
    return f"{gain.mean:+.2f} [{interval[0]:+.2f}, {interval[1]:+.2f}]"
