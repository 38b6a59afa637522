import pytest

from ltta.reporting.aggregation import group_by_seed
from ltta.reporting.axis_tables import build_axis_tables, build_few_shot_table
from ltta.reporting.benchmark_tables import (
    build_benchmark_tables,
    build_head_tail_tables,
    build_mean_over_axis_tables,
    build_means_table,
    build_unknown_tables,
)
from ltta.reporting.formats import format_markdown
from ltta.reporting.latex import format_latex
from ltta.reporting.tables import build_cost_table, build_efficiency_table, build_scores_table

OOD_DATASETS = ["ImageNet-A", "ImageNet-R", "ImageNet-S", "ImageNet-V2"]


def get_column(table, title):
    return [row[table.header.index(title)] for row in table.rows]


def test_scores_table_shows_mean_and_std_over_seeds(make_result):
    results = [make_result(seed=seed, accuracy=accuracy) for seed, accuracy in enumerate([60, 62, 64])]

    table = build_scores_table(group_by_seed(results))

    assert get_column(table, "accuracy") == ["62.00 ± 2.00"]


def test_scores_table_omits_paper_column_for_custom_dataset(make_result):
    table = build_scores_table(group_by_seed([make_result()]))

    assert "paper" not in table.header


def test_scores_table_shows_published_scores_only_for_matching_stream(make_result):
    results = [make_result(benchmark_dataset="Flowers", imbalance=imbalance) for imbalance in (10, 7)]

    table = build_scores_table(group_by_seed(results))

    assert get_column(table, "paper") == ["74.91 / 68.99", "–"]


@pytest.mark.parametrize(("accuracy", "expected"), [(10, "! -1.00 / +0.00"), (12, "+1.00 / +0.00")])
def test_scores_table_marks_score_below_zero_shot(accuracy, expected, make_result):
    result = make_result(accuracy=accuracy, zero_shot_accuracy=11, macro_f1=5, zero_shot_macro_f1=5)

    table = build_scores_table(group_by_seed([result]))

    assert get_column(table, "gain") == [expected]


@pytest.mark.parametrize(
    ("datasets", "expected"), [(OOD_DATASETS, "OOD mean"), (OOD_DATASETS[:3], "mean of 3 datasets")]
)
def test_benchmark_mean_requires_all_datasets(datasets, expected, make_result):
    groups = group_by_seed([make_result(benchmark_dataset=dataset) for dataset in datasets])

    (benchmark_table,) = build_benchmark_tables(groups)
    means_table = build_means_table(groups)

    assert benchmark_table.header == ["method", *datasets, expected]
    assert get_column(means_table, "over") == [expected]


def test_benchmark_table_omits_mean_of_method_with_missing_dataset(make_result):
    # The second dataset has the same name as the label column.
    results = [
        make_result(method="tda", dataset="pets", accuracy=10, macro_f1=20),
        make_result(method="tda", dataset="method", accuracy=30, macro_f1=40),
        make_result(method="ltta", dataset="method", accuracy=50, macro_f1=60),
    ]

    (table,) = build_benchmark_tables(group_by_seed(results))

    assert table.header == ["method", "pets", "method", "mean of 2 datasets"]
    assert table.rows == [
        ["zero-shot", "0.00 / 0.00", "0.00 / 0.00", "0.00 / 0.00"],
        ["tda", "10.00 / 20.00", "30.00 / 40.00", "20.00 / 30.00"],
        ["ltta", "–", "50.00 / 60.00", "–"],
    ]


@pytest.mark.parametrize("other_methods", [[], ["tda"]])
def test_benchmark_table_has_one_zero_shot_row(other_methods, make_result):
    zero_shot = make_result(method="zero_shot", views=1, accuracy=0, macro_f1=0)
    results = [zero_shot, *(make_result(method=method) for method in other_methods)]

    (table,) = build_benchmark_tables(group_by_seed(results))

    assert get_column(table, "method") == ["zero-shot", *other_methods]


def test_benchmark_table_distinguishes_zero_shot_over_several_views(make_result):
    (table,) = build_benchmark_tables(group_by_seed([make_result(method="zero_shot", views=8)]))

    assert get_column(table, "method") == ["zero-shot", "zero_shot (mean of 8 views)"]


def test_cost_table_shows_method_memory_and_training_time(make_result, make_gla_result):
    results = [make_result(method_memory_mb=1.5), make_gla_result(None, method="gla", training_seconds=90)]

    table = build_cost_table(group_by_seed(results))

    assert table.cells[["method MB", "training seconds"]].to_numpy().tolist() == [["1.50", "–"], ["–", "90.0"]]
    assert "training seconds" not in build_cost_table(group_by_seed(results[:1])).header


def test_benchmark_table_has_one_published_row_per_paper_method(make_result):
    results = [make_result(benchmark_dataset="Flowers", tuned_on_test=is_tuned) for is_tuned in (False, True)]

    (table,) = build_benchmark_tables(group_by_seed(results))

    assert [row for row in table.rows if "paper" in row[0]] == [["L-TTA (paper)", "74.91 / 68.99"]]


def test_mean_over_imbalance_averages_each_seed_before_taking_std(make_result):
    accuracies = {(10, 0): 60, (10, 1): 62, (50, 0): 40, (50, 1): 46, (1, 0): 99, (1, 1): 99}
    results = [make_result(imbalance=ratio, seed=seed, accuracy=value) for (ratio, seed), value in accuracies.items()]

    (table,) = build_mean_over_axis_tables(group_by_seed(results))

    # The seeds' means are 50 and 54. The balanced stream is not long-tailed, and is left out.
    assert table.name == "mean_over_imbalance"
    assert "mean over 2 imbalance ratios (10, 50)" in table.title
    assert r"L-TTA & \textbf{52.00}$_{\pm 2.83}$" in format_latex(table)


def test_mean_over_imbalance_averages_published_scores_separately(make_result):
    results = [make_result(benchmark_dataset="Flowers", imbalance=ratio, accuracy=50) for ratio in (10, 20)]
    published_rows = [table.rows[-1][1] for table in build_benchmark_tables(group_by_seed(results))]

    (table,) = build_mean_over_axis_tables(group_by_seed(results))

    expected = sum(float(cell.split()[0]) for cell in published_rows) / 2
    assert table.rows[-1][0] == "L-TTA (paper)"
    assert float(table.rows[-1][1].split()[0]) == pytest.approx(expected, abs=0.0051)
    assert "| **50.00** /" in " ".join(format_markdown(table).split())


def test_mean_over_corruption_omits_method_with_missing_corruption(make_result):
    results = [
        make_result(corruption="gaussian:0.1", accuracy=30, macro_f1=20),
        make_result(corruption="gaussian:0.2", accuracy=10, macro_f1=10),
        make_result(corruption="none", accuracy=90),
        make_result(corruption="gaussian:0.1", method="tda"),
    ]

    (table,) = build_mean_over_axis_tables(group_by_seed(results))

    assert table.name == "mean_over_corruption"
    assert table.rows == [["zero-shot", "0.00 / 0.00"], ["ltta", "20.00 / 15.00"]]


def test_backbone_table_averages_only_datasets_that_every_backbone_has(make_result):
    results = [
        make_result(dataset="a", backbone="vit_b16", precision="int8", accuracy=70, macro_f1=60),
        make_result(dataset="b", backbone="vit_b16", precision="int8", accuracy=10, macro_f1=10),
        make_result(dataset="a", backbone="rn50", precision="fp32", accuracy=50, macro_f1=40),
    ]

    (table,) = build_axis_tables(group_by_seed(results))

    assert [name.display for name in table.header_cells[1:]] == ["ViT-B/16, int8", "RN50, fp32"]
    assert table.rows[1] == ["ltta", "70.00 / 60.00", "50.00 / 40.00"]


def test_few_shot_table_has_one_column_per_shot_count_and_published_row(make_gla_result):
    results = [
        make_gla_result(shots, method="gla", model="prompt", benchmark_dataset="EuroSAT", imbalance=1, accuracy=shots)
        for shots in (16, 2)
    ]
    on_rn50 = [
        result.model_copy(update={"paper": result.paper.model_copy(update={"backbone": "RN50"})}) for result in results
    ]

    table = build_few_shot_table(group_by_seed(on_rn50))

    assert table.header == ["dataset", "method", "2", "16"]
    assert table.rows[1:] == [["EuroSAT", "gla", "2.00", "16.00"], ["EuroSAT", "GLA (paper)", "67.26", "84.93"]]
    assert "GLA (paper)" not in get_column(build_few_shot_table(group_by_seed(results)), "method")


def test_head_tail_table_shows_both_accuracies(make_result):
    result = make_result(head_accuracy=80, tail_accuracy=None, zero_shot_head_accuracy=70, zero_shot_tail_accuracy=5)

    (table,) = build_head_tail_tables(group_by_seed([result]))

    assert table.rows == [["zero-shot", "70.00 / 5.00"], ["ltta", "80.00 / –"]]


def test_unknown_table_marks_lowest_fpr95_as_best(make_result):
    result = make_result(unknown="held_out:0.25", auroc=90, fpr95=40, zero_shot_auroc=80, zero_shot_fpr95=30)

    (table,) = build_unknown_tables(group_by_seed([result, make_result()]))

    latex = format_latex(table)
    assert r"Zero-shot & 80.00 & \textbf{30.00}" in latex
    assert r"L-TTA & \textbf{90.00} & 40.00" in latex


def test_oracle_and_non_causal_scores_are_never_best(make_result):
    results = [
        make_result(method="ltta", accuracy=90, oracle=True),
        make_result(method="auto", accuracy=80, look_ahead=9, whole_set=True),
        make_result(method="tda", accuracy=70),
    ]

    for table in (*build_benchmark_tables(group_by_seed(results)), build_scores_table(group_by_seed(results))):
        latex = format_latex(table)

        assert r"L-TTA (oracle) & 90.00" in latex
        assert r"Auto (not causal) & 80.00" in latex
        assert r"TDA & \textbf{70.00}" in latex


def test_benchmark_table_keeps_baselines_of_different_templates_apart(make_result):
    results = [
        make_result(method=method, prompts="own", zero_shot_accuracy=accuracy).model_copy(
            update={"input_fingerprint": method}
        )
        for method, accuracy in (("tpt", 10), ("watt", 20))
    ]

    (table,) = build_benchmark_tables(group_by_seed(results))

    assert table.rows[:2] == [["zero-shot", "10.00 / 0.00"], ["zero-shot, as for watt", "20.00 / 0.00"]]


def test_efficiency_table_excludes_encoding_time(make_result):
    table = build_efficiency_table(group_by_seed([make_result(seconds=12, encoding_seconds=10, images=500)]))

    assert get_column(table, "time (s)") == ["2.0"]
    assert get_column(table, "per image (ms)") == ["4.00"]
