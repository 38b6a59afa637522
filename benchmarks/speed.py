"""Time whole ltta commands beside the plain open_clip loop, and print the ratios.

    python benchmarks/speed.py --data-root data --backbones vit_b16 siglip2_b16 rn50 dinov2_b --images 400
    python benchmarks/speed.py --data-root data --cases cold cached protocol views

The plain loop runs on a sample just before and after each command, and its time is extrapolated. Both times include
start-up. A backbone runs L-TTA, and an auxiliary encoder runs as the partner of `auto`.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from common import LTTA_COMMAND, create_parser, time_command
from tabulate import tabulate

from ltta.data.factory import load_dataset
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.run import RuntimeSettings
from ltta.settings.validators import load_auxiliary_encoder_registry
from ltta.utils.hashing import compute_fingerprint

_ONE_STREAM = ["imbalances=[10]", "seeds=[0]"]
_AUXILIARY_CASE_BACKBONE = "rn50"


class Case(NamedTuple):
    """One `ltta run` command. Cases with the same `cache_name` share an embedding cache."""

    title: str
    cache_name: str
    overrides: list[str]
    num_views: int = 1
    max_images: int | None = None


CASES = {
    "cold": Case("cold, 1 view", cache_name="cold", overrides=_ONE_STREAM),
    "cached": Case("the same, cached", cache_name="cold", overrides=_ONE_STREAM),
    "protocol": Case("cold, 15 streams", cache_name="protocol", overrides=[]),
    "views": Case("cold, 16 views", cache_name="views", overrides=_ONE_STREAM, num_views=16, max_images=100),
}


class BaselineTime(NamedTuple):
    """The cost of the plain loop."""

    startup_seconds: float
    seconds_per_image: float


class SpeedBenchmark:
    """Times ltta and the plain loop on one dataset.

    Args:
        dataset_id: A value for `datasets`.
        data_root: The directory that contains the dataset.
        max_images: The length to which streams are truncated, if any.
        sample_views: The number of views that each run of the plain loop encodes.
        work_directory: An empty directory for caches and outputs.
    """

    def __init__(
        self, dataset_id: str, data_root: Path, max_images: int | None, sample_views: int, work_directory: Path
    ) -> None:
        self._dataset_id = dataset_id
        self._data_root = data_root
        self._max_images = max_images
        self._sample_views = sample_views
        self._work_directory = work_directory
        self._dataset = load_dataset(dataset_id, data_root)

    def time_ltta(self, model_name: str, case: Case) -> tuple[float, list[int]]:
        """Return the command's wall time in seconds, and the length of each of its streams."""
        cache_directory = self._work_directory / compute_fingerprint(model_name, case.cache_name)
        if model_name not in load_auxiliary_encoder_registry():
            return self._run_ltta(case, cache_directory, [f"backbones=['{model_name}']"])
        # An untimed run caches the backbone's embeddings, so that the timed one runs only the auxiliary encoder.
        overrides = [f"backbones=[{_AUXILIARY_CASE_BACKBONE}]", "method=auto"]
        self._run_ltta(case, cache_directory, [*overrides, "method.partner=none"])
        return self._run_ltta(case, cache_directory, [*overrides, f"method.partner={model_name}"])

    def time_baseline(self, model_name: str, num_views: int) -> BaselineTime:
        """Run the plain loop on evenly spaced images of the dataset."""
        image_count = max(2, self._sample_views // num_views)
        stride = max(1, len(self._dataset.paths) // image_count)
        paths = [str(path) for path in self._dataset.paths[::stride][:image_count]]
        job_path = self._work_directory / "job.json"
        job = {"paths": paths, "class_names": self._dataset.class_names, "num_views": num_views, "backbone": model_name}
        job_path.write_text(json.dumps(job))

        script_path = Path(__file__).with_name("open_clip_baseline.py")
        total_seconds, stdout = time_command(sys.executable, str(script_path), str(job_path))
        loop_seconds = float(stdout)
        return BaselineTime(startup_seconds=total_seconds - loop_seconds, seconds_per_image=loop_seconds / len(paths))

    def compare(self, model_name: str, case: Case) -> list[object]:
        """Return one table row: the model, the case, its images, both times in seconds and their ratio."""
        before = self.time_baseline(model_name, case.num_views)
        seconds, stream_lengths = self.time_ltta(model_name, case)
        after = self.time_baseline(model_name, case.num_views)
        startup_seconds = fmean([before.startup_seconds, after.startup_seconds])
        seconds_per_image = fmean([before.seconds_per_image, after.seconds_per_image])
        baseline_seconds = sum(startup_seconds + seconds_per_image * length for length in stream_lengths)
        row = [model_name, case.title, sum(stream_lengths), seconds, baseline_seconds, baseline_seconds / seconds]
        print(*row, before, after, file=sys.stderr)
        return row

    def _run_ltta(self, case: Case, cache_directory: Path, overrides: list[str]) -> tuple[float, list[int]]:
        output_directory = Path(tempfile.mkdtemp(dir=self._work_directory))
        shared_overrides = [
            f"datasets=['{self._dataset_id}']",
            f"data_root='{self._data_root}'",
            f"output_dir='{output_directory}'",
            f"cache_dir='{cache_directory}'",
            f"views={case.num_views}",
            f"max_images={case.max_images or self._max_images or 'null'}",
            "prompts=plain",
            "device=cpu",
        ]
        seconds = time_command(*LTTA_COMMAND, "run", *shared_overrides, *overrides, *case.overrides).seconds
        with (output_directory / "results.csv").open() as results_file:
            return seconds, [int(row["images"]) for row in csv.DictReader(results_file)]


def convert_model(model_name: str) -> None:
    """Do the one-time download, check and conversion of a model, which are not part of any timing."""
    encoder = PipelineFactory(RuntimeSettings(device="cpu")).get_auxiliary_encoder(model_name)
    assert encoder is not None
    print(f"{model_name} runs in {encoder.precision} on {encoder.backend.thread_count} threads.", file=sys.stderr)


def main() -> None:
    """Run the benchmark."""
    parser = create_parser(__doc__)
    parser.add_argument("--data-root", type=Path, default=Path("data"))
    parser.add_argument("--dataset", default="flowers102")
    parser.add_argument("--backbones", nargs="+", default=["vit_b16"], help="backbones or auxiliary encoders")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["cold"])
    parser.add_argument("--images", type=int, help="the most images in each stream")
    parser.add_argument("--sample", type=int, default=48, help="views in each sample of the plain loop")
    args = parser.parse_args()
    if "cached" in args.cases and "cold" not in args.cases:
        parser.error("--cases cached requires cold, which fills its cache")
    cases = [case for name, case in CASES.items() if name in args.cases]

    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        benchmark = SpeedBenchmark(args.dataset, args.data_root, args.images, args.sample, Path(work_directory))
        for model_name in args.backbones:
            convert_model(model_name)
            rows += [benchmark.compare(model_name, case) for case in cases]

    print(tabulate(rows, ["model", "command", "images", "ltta (s)", "plain loop (s)", "ratio"], floatfmt=".1f"))
    print(f"\nltta --help: {time_command(*LTTA_COMMAND, '--help').seconds:.2f} s")
    print(f"a config error: {time_command(*LTTA_COMMAND, 'run', 'method.kk=2', check=False).seconds:.2f} s")


if __name__ == "__main__":
    main()
