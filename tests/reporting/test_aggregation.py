from pathlib import Path

import pytest
from scipy.stats import ttest_rel

from ltta.errors import UserError
from ltta.reporting.aggregation import group_by_seed, merge_runs
from ltta.reporting.estimates import compute_paired_confidence_interval
from ltta.reporting.names import get_method_title
from ltta.settings.method import list_methods


def test_confidence_interval_matches_paired_t_test():
    adapted_scores = [61.0, 64.5, 59.0, 66.0]
    zero_shot_scores = [60.0, 61.0, 58.5, 62.0]
    gains = [adapted - zero_shot for adapted, zero_shot in zip(adapted_scores, zero_shot_scores, strict=True)]

    actual = compute_paired_confidence_interval(gains)

    expected = ttest_rel(adapted_scores, zero_shot_scores).confidence_interval()
    assert actual == pytest.approx(tuple(expected))


def test_confidence_interval_requires_two_seeds():
    assert compute_paired_confidence_interval([1.0]) is None


def test_merge_runs_rejects_same_settings_with_different_inputs(make_result):
    result = make_result()
    conflicting_result = result.model_copy(update={"input_fingerprint": "other"})

    with pytest.raises(UserError, match="different images or prompts for dataset=animals"):
        merge_runs({Path("a"): [result], Path("b"): [conflicting_result]})


@pytest.mark.parametrize("run_names", ["ab", "ba"])
def test_merge_runs_keeps_both_versions_of_edited_method(run_names, make_result):
    results = {name: make_result(method="mine", source_hash=name * 64) for name in run_names}

    groups = group_by_seed(merge_runs({Path(name): [result] for name, result in results.items()}))

    assert {group.label for group in groups} == {"mine (source=aaaaaaaa)", "mine (source=bbbbbbbb)"}


@pytest.mark.parametrize("run_names", ["ab", "ba"])
def test_merge_runs_keeps_different_predictions_without_source_hash(run_names, make_result):
    result = make_result(method="mine")
    results = {"a": result, "b": result.model_copy(update={"correct_counts": [2, 2, 2]})}

    groups = group_by_seed(merge_runs({Path(name): [results[name], make_result()] for name in run_names}))

    assert sorted(group.label for group in groups) == ["ltta", "mine (run=a)", "mine (run=b)"]


def test_group_by_seed_separates_source_versions_across_datasets(make_result):
    results = [make_result(dataset=name, source_hash=name * 64) for name in "ab"]

    assert [group.label for group in group_by_seed(results)] == ["ltta (source=aaaaaaaa)", "ltta (source=bbbbbbbb)"]


def test_group_by_seed_labels_ablation_even_without_complete_method(make_result):
    ablation = make_result(ablation="prior", options={"callbacks": "prototypes"})

    assert [group.label for group in group_by_seed([ablation])] == ["ltta (without prior)"]
    assert [group.label for group in group_by_seed([make_result(), ablation])] == ["ltta", "ltta (without prior)"]


@pytest.mark.parametrize(("other_eta", "expected"), [(2.0, "ltta (eta=1.235)"), (1.23457, "ltta (eta=1.23456)")])
def test_group_by_seed_rounds_options_unless_labels_would_collide(other_eta, expected, make_result):
    results = [make_result(options={"eta": eta}) for eta in (1.23456, other_eta)]

    assert group_by_seed(results)[0].label == expected


def test_group_by_seed_labels_variants_in_order_of_appearance(make_result):
    results = [
        make_result(seed=0, options={"eta": 5}),
        make_result(seed=0, method="lame", look_ahead=3),
        make_result(seed=0, options={"eta": 1}),
        make_result(seed=1, options={"eta": 5}),
    ]

    groups = group_by_seed(results)

    actual = [(group.label, len(group.results)) for group in groups]
    assert actual == [("ltta (eta=5)", 2), ("lame (looks ahead)", 1), ("ltta (eta=1)", 1)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"method": "c_tpt"}, "C-TPT"),
        ({"method": "mta+LA"}, "MTA+LA"),
        ({"method": "my_method v2"}, "my_method v2"),
        ({"method": "auto", "partner": "dinov2_s"}, "Auto (with DINOv2-S)"),
        ({"method": "ltta", "oracle": True, "tuned_on_test": True}, "L-TTA (tuned on test labels, oracle)"),
    ],
)
def test_display_name_uses_published_spelling_and_keeps_caveats(columns, expected, make_result):
    (group,) = group_by_seed([make_result(**columns)])

    assert group.method_label.name.display == expected


def test_every_built_in_method_has_display_name():
    assert [name for name in list_methods() if get_method_title(name) == name] == []
