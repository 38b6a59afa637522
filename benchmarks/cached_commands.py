"""Time a short `ltta run` and a sweep on cached embeddings, beside another installation of ltta.

python benchmarks/cached_commands.py --baseline OTHER_VENV/bin/ltta data_root=data

An untimed run of each installation fills the cache first. The overrides apply to every command.
"""

import csv
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from common import LTTA_COMMAND, create_parser, time_command

STREAM_OVERRIDES = (
    "datasets=[flowers102]",
    "split=test",
    "imbalances=[10]",
    "seeds=[0]",
    "views=1",
    "prompts=template",
)
SHORT_RUN_IMAGE_COUNT = 10
COMPARED_COLUMNS = ("accuracy", "macro_f1", "ece")


def compare_start_up(commands: dict[str, list[str]], overrides: Sequence[str], directory: Path, repeats: int) -> None:
    """Print the median time of a run that consists almost entirely of start-up, the report and exit."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for index in range(1 + repeats):
        for name, command in commands.items():
            arguments = [
                *overrides,
                f"max_images={SHORT_RUN_IMAGE_COUNT}",
                f"output_dir={directory / f'{name}{index}'}",
            ]
            seconds[name].append(time_command(*command, "run", *arguments).seconds)
    print_times(
        f"run of {SHORT_RUN_IMAGE_COUNT} images", {name: median(values[1:]) for name, values in seconds.items()}
    )


def compare_sweep(commands: dict[str, list[str]], overrides: Sequence[str], directory: Path, trial_count: int) -> None:
    """Print the time of the built-in Bayesian sweep, and the largest differences between the trials' scores."""
    seconds = {}
    trials = []
    for name, command in commands.items():
        time_command(*command, "run", *overrides, "method=zero_shot", f"output_dir={directory / f'{name}_warm_up'}")
        arguments = [*overrides, "--count", str(trial_count), f"output_dir={directory / name}"]
        seconds[name] = time_command(*command, "sweep", "joint", *arguments).seconds
        trials.append(list(csv.DictReader((directory / name / "trials.csv").read_text("utf-8-sig").splitlines())))
    print_times(f"sweep of {trial_count} trials", seconds)

    pairs = list(zip(*trials, strict=True))
    parameter_names = [column for column in trials[0][0] if column.startswith("method.")]
    equal_count = sum(all(first[name] == second[name] for name in parameter_names) for first, second in pairs)
    print(f"  trials with equal parameters: {equal_count} of {len(pairs)}")
    for column in COMPARED_COLUMNS:
        difference = max(abs(float(first[column]) - float(second[column])) for first, second in pairs)
        print(f"  largest difference in {column}: {difference:.4f}")


def print_times(title: str, seconds: dict[str, float]) -> None:
    """Print both installations' times and their ratio."""
    current, baseline = seconds["current"], seconds["baseline"]
    print(f"{title}: {current:.1f} s, baseline {baseline:.1f} s, speedup {baseline / current:.2f}", flush=True)


def main() -> None:
    """Run the benchmark."""
    parser = create_parser(__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--baseline", required=True, type=shlex.split, help="the command of the other installation")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timed short runs; 0 skips them")
    parser.add_argument("--trials", type=int, default=20, help="the number of trials; 0 skips the sweep")
    args = parser.parse_args()

    commands = {"current": LTTA_COMMAND, "baseline": args.baseline}
    overrides = [*STREAM_OVERRIDES, *args.overrides]
    with tempfile.TemporaryDirectory() as work_directory:
        if args.repeats:
            compare_start_up(commands, overrides, Path(work_directory), args.repeats)
        if args.trials:
            compare_sweep(commands, overrides, Path(work_directory), args.trials)


if __name__ == "__main__":
    main()
