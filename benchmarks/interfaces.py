"""Time each interface on a small and a large input, and print one table.

    python benchmarks/interfaces.py [commands] [api] [methods] [encoders] [single] [startup] --photos DIRECTORY

DIRECTORY has one subdirectory per class, and a few thousand images. On a GPU, add `--tiny 50000 --tuned 128`.
`single` times one image per call beside the plain open_clip loop. `startup` times `ltta label` with one new image,
beside the release whose executable is `--reference-command`.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from common import LTTA_COMMAND, SyntheticStream, create_parser, get_peak_memory_gb, time_command
from open_clip import IMAGENET_CLASSNAMES
from PIL import Image
from tabulate import tabulate

from ltta import Embeddings, Labeller
from ltta.data.image_io import find_images
from ltta.encoders.text_encoder import TextEncoder
from ltta.labelling.defaults import CLIP_BACKBONE, DEFAULT_BACKBONE
from ltta.methods.base import Batch
from ltta.settings.method import list_methods, load_method_settings
from ltta.utils.batching import iterate_slices
from ltta.utils.device import choose_device

_MAX_SECONDS_PER_METHOD = 4
_SMALL_IMAGE_COUNT = 10
_STARTUP_REPETITIONS = 3
_AUXILIARY_ENCODER = "dinov2_s"
_BASELINE_SCRIPT = Path(__file__).with_name("open_clip_baseline.py")
# The index makes ImageNet's duplicate names distinct.
_CLASS_NAMES = [f"{name} {index}" for index, name in enumerate(IMAGENET_CLASSNAMES)]


class Timing(NamedTuple):
    """One row of the table."""

    title: str
    image_count: int
    seconds: float


def list_shuffled_photos(directory: Path) -> list[Path]:
    """Return the images under `directory` in a fixed random order."""
    return list(np.random.default_rng(0).permutation(find_images(directory)))


def write_resized_copies(paths: Sequence[Path], count: int, size: tuple[int, int], directory: Path) -> Path:
    """Write `count` JPEGs of the given size, and return `directory`.

    Noise makes all files differ, and makes large ones as slow to decode as a camera's.
    """
    directory.mkdir()
    for first_index, path in enumerate(paths[:count]):
        pixels = np.asarray(Image.open(path).convert("RGB").resize(size, Image.Resampling.NEAREST))
        for index in range(first_index, count, len(paths)):
            noise = np.random.default_rng([count, index]).integers(0, 16, (*pixels.shape[:2], 1), np.uint8)
            Image.fromarray(pixels // 16 * 15 + noise).save(directory / f"{index}.jpg", quality=90)
    return directory


def list_class_names(directory: Path) -> list[str]:
    """Return the names of the subdirectories."""
    return sorted(child.name for child in directory.iterdir() if child.is_dir())


def copy_photos(paths: Sequence[Path], directory: Path) -> Path:
    """Add copies of `paths` to `directory`, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, path in enumerate(paths, start=len(list(directory.iterdir()))):
        shutil.copy(path, directory / f"{index}{path.suffix}")
    return directory


def time_label_command(
    directory: Path,
    class_names: Sequence[str],
    *,
    use_state: bool = True,
    command: Sequence[str] = (*LTTA_COMMAND, "label"),
) -> float:
    """Return the seconds that `ltta label` takes. Its files and its cache are written beside `directory`."""
    class_file = directory.with_name("classes.txt")
    class_file.write_text("\n".join(name.replace(",", "") for name in class_names))
    options = [f"--classes={class_file}", f"--out={directory}.csv", f"--cache-dir={directory.with_name('cache')}"]
    if use_state:
        options.append(f"--state={directory}.state")
    return time_command(*command, str(directory), *options).seconds


def benchmark_label_command(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time `ltta label`, including its start-up."""
    class_names = list_class_names(args.photos)
    paths = list_shuffled_photos(args.photos)

    directory = write_resized_copies(paths, _SMALL_IMAGE_COUNT, (32, 32), work_directory / "small")
    for num_classes in (2, 1000):
        seconds = time_label_command(directory, _CLASS_NAMES[:num_classes], use_state=False)
        yield Timing(f"label, {num_classes:,} new classes, 32 pixels", _SMALL_IMAGE_COUNT, seconds)

    directory = write_resized_copies(paths, args.tiny, (32, 32), work_directory / "tiny")
    yield Timing("label, 1,000 classes, 32 pixels", args.tiny, time_label_command(directory, _CLASS_NAMES))

    directory = copy_photos(paths[: args.images], work_directory / "photos")
    yield Timing("label, the photos", args.images, time_label_command(directory, class_names))

    copy_photos(paths[args.images : args.images + _SMALL_IMAGE_COUNT], directory)
    yield Timing("label, new files among those", _SMALL_IMAGE_COUNT, time_label_command(directory, class_names))

    large_image_count = args.images // 10
    directory = write_resized_copies(paths, large_image_count, (4000, 3000), work_directory / "large")
    yield Timing("label, 12 megapixels", large_image_count, time_label_command(directory, class_names))


def benchmark_commands(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time each command, including its start-up."""
    yield from benchmark_label_command(args, work_directory)

    overrides = [f"datasets=['{args.photos}']", "imbalances=[10]", "seeds=[0]", "views=1"]
    overrides.append(f"max_images={_SMALL_IMAGE_COUNT}")
    commands = {
        "run": ["run", *overrides, f"output_dir='{work_directory / 'run'}'"],
        "report": ["report", str(work_directory / "run"), "--out", str(work_directory / "report")],
        "sweep, 6 trials": ["sweep", "eta", *overrides, f"output_dir='{work_directory / 'sweep'}'"],
    }
    for title, arguments in commands.items():
        yield Timing(title, _SMALL_IMAGE_COUNT, time_command(*LTTA_COMMAND, *arguments).seconds)


def benchmark_startup(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time `ltta label --state` with one new image. The commands take turns, and each reports its median."""
    commands = {
        f"label, one new image, {backbone}": [*LTTA_COMMAND, "label", f"--backbone={backbone}"]
        for backbone in (DEFAULT_BACKBONE, CLIP_BACKBONE)
    }
    if args.reference_command:
        commands["label, one new image, reference release"] = [args.reference_command, "label"]
    class_names = list_class_names(args.photos)

    seconds_by_title: dict[str, list[float]] = {title: [] for title in commands}
    for path in list_shuffled_photos(args.photos)[: 1 + _STARTUP_REPETITIONS]:
        for index, (title, command) in enumerate(commands.items()):
            directory = copy_photos([path], work_directory / f"startup{index}" / "photos")
            seconds_by_title[title].append(time_label_command(directory, class_names, command=command))
    for title, (first_seconds, *later_seconds) in seconds_by_title.items():
        yield Timing(f"{title} (first call, with the prompts)", 1, first_seconds)
        yield Timing(title, 1, statistics.median(later_seconds))


def benchmark_single_images(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time `Labeller.label` on one new image per call, and the plain loop. Neither includes loading the models."""
    class_names = list_class_names(args.photos)
    warm_up_path, *paths = list_shuffled_photos(args.photos)[: args.single + 1]
    for backbone in (*args.backbones, _AUXILIARY_ENCODER):
        job_path = work_directory / "job.json"
        job = {"paths": list(map(str, paths)), "class_names": class_names, "num_views": 1, "backbone": backbone}
        job_path.write_text(json.dumps(job))
        seconds = float(time_command(sys.executable, str(_BASELINE_SCRIPT), str(job_path)).stdout)
        yield Timing(f"plain float32 loop, {backbone}", len(paths), seconds)

    for backbone in args.backbones:
        for partner in (_AUXILIARY_ENCODER, "none"):
            cache_directory = work_directory / f"{backbone}_{partner}"
            labeller = Labeller(
                class_names, backbone=backbone, settings={"partner": partner}, cache_dir=cache_directory
            )
            labeller.label(warm_up_path)
            start_time = time.perf_counter()
            for path in paths:
                labeller.label(path)
            seconds = time.perf_counter() - start_time
            yield Timing(f"Labeller.label, one image per call, {backbone}, partner={partner}", len(paths), seconds)


def make_embeddings(stream: SyntheticStream) -> Embeddings:
    """Generate the whole stream, in chunks that bound the peak memory."""
    batches = [stream.load_batch(chunk) for chunk in iterate_slices(len(stream.labels), 5000)]
    return Embeddings(
        backbone=torch.cat([batch.views[:, 0] for batch in batches]),
        partner=torch.cat([batch.partner for batch in batches]),
    )


def benchmark_api(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time `Labeller.label` on synthetic embeddings."""
    for num_classes, num_images in ((2, 10), (100, 20_000), (100, 200_000), (1000, 50_000)):
        stream = SyntheticStream(num_classes, num_images, num_views=1, has_auxiliary_encoder=True)
        embeddings = make_embeddings(stream)
        labeller = Labeller(_CLASS_NAMES[:num_classes], backbone=CLIP_BACKBONE)
        # Synthetic image embeddings need the matching synthetic text embeddings.
        with patch.object(TextEncoder, "encode_classes", return_value=stream.task.text_embeddings):
            start_time = time.perf_counter()
            labeller.label(embeddings)
            seconds = time.perf_counter() - start_time
        title = f"Labeller.label, {num_classes:,} classes (peak {get_peak_memory_gb():.1f} GB)"
        yield Timing(title, num_images, seconds)


def benchmark_methods(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time the steps of each method that works on embeddings, from the start of a stream."""
    device = choose_device("auto")
    for method_name, (num_classes, num_images) in product(list_methods(), ((2, 10), (1000, 1024))):
        settings = load_method_settings(method_name)
        if settings.runs_encoder:
            continue
        stream = SyntheticStream(num_classes, num_images, settings.views, settings.partner != "none")
        tensors = stream.load_batch(slice(None))
        all_images = Batch(*(None if tensor is None else tensor.to(device) for tensor in tensors))
        method = settings.build(stream.task).to(device)

        image_count = 0
        start_time = time.perf_counter()
        for batch in all_images.split(method.batch_size):
            # Copying the logits to the CPU waits for the device.
            image_count += len(method.step(batch).cpu())
            if time.perf_counter() - start_time > _MAX_SECONDS_PER_METHOD:
                break
        yield Timing(f"{method_name}, {num_classes:,} classes", image_count, time.perf_counter() - start_time)


def benchmark_encoders(args: argparse.Namespace, work_directory: Path) -> Iterator[Timing]:
    """Time one method that tunes the prompts and one that tunes the image encoder, with an empty cache."""
    warm_up_path, *paths = list_shuffled_photos(args.photos)[: args.tuned + 1]
    for method_name, num_classes in product(("tpt", "sar"), (2, 1000)):
        cache_directory = work_directory / f"{method_name}{num_classes}"
        labeller = Labeller(
            _CLASS_NAMES[:num_classes], method=method_name, backbone=CLIP_BACKBONE, cache_dir=cache_directory
        )
        labeller.label(warm_up_path)
        start_time = time.perf_counter()
        labeller.label(paths, online=True)
        yield Timing(f"{method_name}, {num_classes:,} classes", len(paths), time.perf_counter() - start_time)


def main() -> None:
    """Run the selected benchmarks."""
    benchmarks = {
        "commands": benchmark_commands,
        "api": benchmark_api,
        "methods": benchmark_methods,
        "encoders": benchmark_encoders,
        "single": benchmark_single_images,
        "startup": benchmark_startup,
    }
    parser = create_parser(__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=benchmarks)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--images", type=int, default=600, help="number of photos to label")
    parser.add_argument("--tiny", type=int, default=300, help="number of 32-pixel images to label")
    parser.add_argument("--tuned", type=int, default=2, help="number of images for the methods that tune an encoder")
    parser.add_argument("--single", type=int, default=40, help="number of images to label one at a time")
    parser.add_argument("--backbones", nargs="+", default=[DEFAULT_BACKBONE, CLIP_BACKBONE], help="for `single`")
    parser.add_argument("--reference-command", help="the `ltta` executable of another release, for `startup`")
    args = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        for name in args.benchmarks:
            for timing in benchmarks[name](args, Path(work_directory)):
                print(*timing, file=sys.stderr)
                rows.append([*timing, timing.image_count / timing.seconds])
    print(tabulate(rows, ["benchmark", "images", "seconds", "images per second"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
