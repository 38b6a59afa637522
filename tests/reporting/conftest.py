import pytest

from helpers.fixture_inputs import FIXTURE_DIRECTORY
from helpers.results import find_results


@pytest.fixture
def make_result():
    """A function that returns a stored L-TTA result at imbalance 10, with the given columns replaced.

    With `benchmark_dataset`, the result is that of the paper's stream for that dataset.
    """
    (stored_result,) = find_results(FIXTURE_DIRECTORY / "formats/v1/sweep/trials/0000")

    def make(*, benchmark_dataset=None, options=None, **columns):
        payload = stored_result.to_dict()
        payload["row"] |= {"imbalance": 10, "split": "test", **columns}
        payload["options"] |= options or {}
        if benchmark_dataset:
            payload["row"]["dataset"] = benchmark_dataset
            payload["benchmark_set"] = benchmark_dataset
            payload["paper"] = {"dataset": benchmark_dataset, "backbone": "ViT-B/16", "method": "L-TTA"}
        return stored_result.from_dict(payload)

    return make


@pytest.fixture
def make_gla_result(make_result):
    """Like `make_result`, for a row of a GLA experiment with `shots` training images per class."""

    def make(shots, *, model=None, **columns):
        gla_columns = {"model": model, "shots": shots, "prior_from": None, "encoder": None}
        gla_columns |= {f"{size}_shot_accuracy": None for size in ("many", "medium", "few")}
        options = {"shots": shots, "trained_on": columns.get("benchmark_dataset")}
        return make_result(options=options, **gla_columns, **columns)

    return make
