"""The tutorial runs from an empty directory, step by step, on a tiny stream."""

import re
import shlex
import sys

import pytest

from helpers.files import REPOSITORY_ROOT, read_csv

CODE_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
FILE_NAME_COMMENT = re.compile(r"# (\S+\.\w+)\n")


@pytest.fixture
def _forget_tutorial_modules():
    yield
    for module_name in ("residual", "confidence"):
        sys.modules.pop(module_name, None)


@pytest.mark.usefixtures("_forget_tutorial_modules")
def test_tutorial_produces_logs_trials_and_latex_table(run_cli, make_overrides, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    tiny_overrides = [override for override in make_overrides() if not override.startswith("output_dir=")]

    for language, code in CODE_BLOCK.findall((REPOSITORY_ROOT / "docs/tutorial.md").read_text()):
        if file_name := FILE_NAME_COMMENT.match(code):
            path = tmp_path / file_name[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "bash":
            _, *arguments = shlex.split(code.replace("\\\n", "").replace("--count 8", "--count 2 --workers 1"))
            exit_code, output = run_cli(*arguments, *tiny_overrides)
            assert exit_code == 0, f"{code}\n{output}"

    (metrics_path,) = tmp_path.glob("outputs/logged/csv/**/metrics.csv")
    logged_rows = read_csv(metrics_path)
    confidences = [float(row["confidence_step"]) for row in logged_rows if row["confidence_step"]]
    assert confidences
    assert all(100 / 3 <= confidence <= 100 for confidence in confidences)
    assert max(float(row["stream/residual_norm"] or 0) for row in logged_rows) > 0
    assert [row["status"] for row in read_csv(tmp_path / "outputs/sweep/trials.csv")] == ["ok", "ok"]
    compared_methods = [row["method"] for row in read_csv(tmp_path / "outputs/comparison/results.csv")]
    assert compared_methods == ["residual", "ltta", "tda"]
    latex_table = (tmp_path / "outputs/comparison/tables/scores.tex").read_text()
    assert r"\begin{tabular}" in latex_table
    assert "residual" in latex_table
