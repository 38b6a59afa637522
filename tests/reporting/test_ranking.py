import pytest
from scipy.stats import ttest_rel

from ltta.errors import UserError
from ltta.reporting.aggregation import group_by_seed
from ltta.reporting.baseline import ZERO_SHOT_BASELINE, find_baseline
from ltta.reporting.ranking import build_ranking_table, rank_methods


@pytest.fixture
def make_results(make_result):
    """A function that returns one result per seed, whose accuracy and macro-F1 both equal that element of `scores`."""

    def make(method, scores, **columns):
        return [
            make_result(method=method, seed=seed, accuracy=score, macro_f1=score, **columns)
            for seed, score in enumerate(scores)
        ]

    return make


def rank_results(results):
    return rank_methods(group_by_seed(results), ZERO_SHOT_BASELINE)


def test_ranking_uses_only_streams_that_all_methods_share(make_results):
    results = make_results("tda", [50, 99]) + make_results("tda", [99], dataset="easy") + make_results("dota", [60])

    table = build_ranking_table(rank_results(results))

    assert [row[:2] for row in table.rows] == [["dota", "60.00"], ["tda", "50.00"], ["zero-shot", "0.00"]]
    assert "Only the 1 of 3 streams" in table.notes[-1]


def test_ranking_names_methods_without_shared_stream(make_results):
    ranking = rank_results(make_results("tda", [50, 50]) + make_results("dota", [60], dataset="other"))

    assert [method.name.text for method in ranking.methods] == ["tda", "zero-shot"]
    assert ranking.notes[-1].endswith("DOTA.")


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([52, 62, 72], "[+2.00, +2.00], excludes zero."),
        ([56, 60, 70], "includes zero."),
        ([52], "requires two or more seeds"),
    ],
)
def test_verdict_skips_oracle_and_says_whether_lead_is_significant(scores, expected, make_results):
    results = make_results("tda", [50, 60, 70]) + make_results("dota", scores)

    verdict = rank_results(results + make_results("ltta", [99, 99, 99], oracle=True)).verdict

    assert verdict.startswith("DOTA ranks first, 2.00 points ahead of TDA.")
    assert expected in verdict


def test_ranking_table_explains_why_its_first_row_does_not_win(make_results):
    results = make_results("tda", [50])

    assert not any("cannot win" in note for note in build_ranking_table(rank_results(results)).notes)
    results += make_results("ltta", [99], oracle=True)
    assert any("cannot win" in note for note in build_ranking_table(rank_results(results)).notes)


def test_verdict_names_no_winner_for_oracle_alone(make_results):
    assert rank_results(make_results("ltta", [99], oracle=True)).verdict.startswith("There is no winner")


def test_gain_over_baseline_is_paired_by_seed(make_results):
    baseline_scores, scores = [60, 61, 58.5, 62], [61, 64.5, 59]
    groups = group_by_seed(make_results("tda", baseline_scores)[::-1] + make_results("ltta", scores))

    gain = find_baseline(groups, "tda").estimate_gain(groups[1], "accuracy")

    assert gain.interval == pytest.approx(tuple(ttest_rel(scores, baseline_scores[:3]).confidence_interval()))


def test_gain_over_baseline_is_undefined_on_other_images(make_result):
    other_result = make_result().model_copy(update={"class_counts": [9, 9, 9]})
    groups = group_by_seed([make_result(method="tda"), other_result])

    assert find_baseline(groups, "tda").estimate_gain(groups[1], "accuracy") is None


def test_find_baseline_requires_label_if_method_has_several_variants(make_result):
    groups = group_by_seed([make_result(options={"eta": eta}) for eta in (1, 5)])

    with pytest.raises(UserError, match=r"matches 2 variants.*'ltta \(eta=1\)', 'ltta \(eta=5\)'"):
        find_baseline(groups, "ltta")
    assert find_baseline(groups, "ltta (eta=5)").name.text == "ltta (eta=5)"
