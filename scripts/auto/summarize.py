"""Print the tables of docs/auto.md from the CSV files of evaluate.py.

    python scripts/auto/summarize.py results/*.csv

A gain is the mean of the gains in accuracy and macro-F1 over zero-shot. Every mean is first taken over the seeds.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

CELL_KEYS = ["suite", "variant", "method", "backbone", "scenario", "dataset"]
HARM_THRESHOLD = -1


def load_cells(paths: list[Path]) -> pd.DataFrame:
    """Return the mean over the seeds of each cell, with its gains over zero-shot."""
    rows = pd.concat(map(pd.read_csv, paths))
    cells = rows.groupby(CELL_KEYS, sort=False).mean().reset_index()
    gains = pd.DataFrame({name: cells[name] - cells[f"zero_shot_{name}"] for name in ("accuracy", "macro_f1")})
    return cells.assign(
        gain=gains.mean(axis=1),
        lowest_gain=gains.min(axis=1),
        auroc_gain=cells["auroc"] - cells["zero_shot_auroc"],
    )


def create_tables(cells: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the title and the content of each table."""
    main = cells[cells["suite"] == "main"]
    methods = ["variant", "method"]
    yield "Mean gain", main.pivot_table("gain", methods, "backbone", sort=False)

    long = cells[cells["suite"] == "long"]
    yield "Long streams", long.pivot_table("gain", methods, "scenario", sort=False)

    auto = main[main["method"].str.startswith("auto")]
    yield "Gain by dataset", auto.pivot_table("gain", "dataset", ["backbone", *methods])
    yield "Zero-shot accuracy", main.pivot_table("zero_shot_accuracy", "dataset", "backbone")
    columns = ["calibration_error", "calibration_noise", "zero_shot_calibration_error"]
    columns += ["accuracy", "unsure", "unsure_errors"]
    confidence = auto.groupby([*methods, "backbone"])[columns].mean()
    yield (
        "Confidence",
        confidence.assign(unsure_errors=100 * confidence["unsure_errors"] / (100 - confidence["accuracy"])),
    )

    by_scenario = cells[cells["method"].str.startswith("auto")].groupby([*methods, "scenario"], sort=False)
    yield (
        "Harm",
        by_scenario.agg(
            gain=("gain", "mean"),
            lowest_gain=("lowest_gain", "min"),
            harmed=("lowest_gain", lambda gains: (gains < HARM_THRESHOLD).sum()),
            cells=("gain", "size"),
        ),
    )

    outliers = cells[cells["suite"] == "outliers"]
    columns = ["rejected_outliers", "rejected_known", "auroc", "auroc_gain", "gain"]
    yield "Outliers", outliers.groupby([*methods, "scenario", "backbone"], sort=False)[columns].mean()


def main() -> None:
    """Print each table that has rows."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    for title, table in create_tables(load_cells(parser.parse_args().paths)):
        if not table.empty:
            print(f"{title}\n\n{table.round(1).to_string()}\n")


if __name__ == "__main__":
    main()
