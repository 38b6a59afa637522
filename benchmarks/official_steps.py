"""Time L-TTA's, LAME's and DELTA's steps beside those of the official code, on one CPU thread.

python benchmarks/official_steps.py --ltta LTTA_CHECKOUT --dpe DPE_CHECKOUT --classes 100 1000
python benchmarks/official_steps.py --lame LAME_CHECKOUT --delta DELTA_CHECKOUT --classes 100

The checkouts are xuc865/LTTA, zhangce01/DPE-CLIP, fiveai/LAME and bwbwzhao/DELTA on GitHub. Their code runs in this
process, unmodified, in float32. DPE needs the package info-nce-pytorch. All but DELTA receive synthetic embeddings in
place of images, so no encoder is timed. DELTA adapts RN50 on random color gradients.
"""

import contextlib
import copy
import importlib.util
import io
import itertools
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
from common import SyntheticStream, create_parser
from torch import Tensor, nn
from torch.nn import functional as F

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.towers import load_towers
from ltta.methods.base import Batch, Method, Task
from ltta.settings.method import load_method_settings
from ltta.utils.file_io import read_yaml

# The modules with which the official programs load data and models, plot, score and track. The steps use none of them.
UNUSED_MODULES = (
    *("clip", "open_clip", "corruption", "datasets", "datasets.imagenet", "datasets.utils"),
    *("matplotlib", "matplotlib.pyplot", "sklearn", "sklearn.manifold", "sklearn.metrics", "wandb"),
    *("torchvision", "torchvision.transforms", "adaptation", "adaptation.build", "adaptation.non_adaptive"),
)
WINDOW_BOUNDS = (0, 10, 100, 600, 2000, 5000)
WARM_UP_IMAGE_COUNT = 3
LAME_BATCH_COUNT = 100
DELTA_BATCH_COUNT = 3


def import_official_module(name: str, path: Path) -> ModuleType:
    """Import the file at `path`, with mocks for `UNUSED_MODULES`."""
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        sys.exit(f"{path} does not exist. Pass the root directory of the checkout.")
    module = importlib.util.module_from_spec(spec)
    displaced_modules = {key: sys.modules.get(key) for key in (*UNUSED_MODULES, "utils")}
    sys.modules.update({key: mock.MagicMock() for key in UNUSED_MODULES})
    with mock.patch.object(sys, "path", [str(path.parent), *sys.path]):
        spec.loader.exec_module(module)
    for key, displaced_module in displaced_modules.items():
        sys.modules.pop(key, None)
        if displaced_module is not None:
            sys.modules[key] = displaced_module
    return module


@contextlib.contextmanager
def emulate_cuda() -> Iterator[None]:
    """Make `cuda()` and `half()` keep tensors on the CPU and in float32, and hide the official programs' output."""
    with (
        mock.patch.object(Tensor, "cuda", lambda tensor: tensor),
        mock.patch.object(Tensor, "half", Tensor.float),
        mock.patch.object(nn.Module, "cuda", lambda module: module),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        yield


class EndOfStreamError(Exception):
    """Stops an official program after its last image, before it writes its result files."""


class TimingLoader:
    """A data loader that times an official loop from each image's delivery until the loop scores its prediction."""

    def __init__(self, views: Tensor) -> None:
        self.step_seconds: list[float] = []
        self._views = views

    def __len__(self) -> int:
        return len(self._views)

    def __iter__(self) -> Iterator[tuple[list[Tensor], Tensor]]:
        for image_views in self._views:
            item = list(image_views.split(1)), torch.zeros(1, dtype=torch.long)
            self._start_time = time.perf_counter()
            yield item
        raise EndOfStreamError

    def record_prediction(self, *_: Tensor) -> float:
        """Stop the timer. This has the signature of the programs' accuracy function."""
        self.step_seconds.append(time.perf_counter() - self._start_time)
        return 0.0


def time_official_loop(name: str, checkout: Path, stream: SyntheticStream, views: Tensor) -> list[float]:
    """Return the seconds of each step of the official "ltta" or "dpe", with its ImageNet config."""
    module = import_official_module(f"main_{name}", checkout / f"main_{name}.py")
    config = read_yaml(checkout / "configs/imagenet.yaml")
    loader = TimingLoader(views)
    inputs = (
        loader,
        SimpleNamespace(encode_image=lambda views: views),
        stream.task.text_embeddings.T.contiguous(),
        "I",
    )
    with (
        emulate_cuda(),
        mock.patch.object(module, "cls_acc", loader.record_prediction),
        mock.patch.object(module, "f1_score", lambda *_, **__: 0.0, create=True),
        contextlib.suppress(EndOfStreamError),
    ):
        if name == "dpe":
            module.run_test_dpe(config["positive"], config["learning_rate"], *inputs)
        else:
            with mock.patch.object(sys, "argv", [name, "--config", "", "--datasets", "I"]):
                args = module.get_arguments()
            class_counts = (stream.labels.bincount(minlength=len(stream.task.text_embeddings)) + 1).tolist()
            configs = (config["positive"], config["negative"], config["learning_rate"])
            module.run_test_ltta(*configs, *inputs, args, class_counts, num_samples=args.dropnum)
    return loader.step_seconds


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Return the wall time of one call, in seconds."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def time_method(name: str, stream: SyntheticStream, views: Tensor) -> list[float]:
    """Return the seconds of each step of one of this package's methods."""
    method = load_method_settings(name).build(stream.task, true_labels=stream.labels)
    return [time_call(method.step, batch) for batch in Batch(views).split(1)]


def compare_ltta(checkouts: dict[str, Path], num_classes: int, num_images: int, num_views: int) -> None:
    """Print the mean step time of each implementation in consecutive windows of one stream."""
    stream = SyntheticStream(num_classes, num_images, num_views)
    views = stream.load_batch(slice(0, num_images)).views
    timers = {name: partial(time_method, name) for name in ("ltta", "ltta_official")}
    timers |= {f"official {name}": partial(time_official_loop, name, path) for name, path in checkouts.items()}
    bounds = [*(bound for bound in WINDOW_BOUNDS if bound < num_images), num_images]
    windows = [slice(start, stop) for start, stop in itertools.pairwise(bounds)] + [slice(0, num_images)]

    print(f"\n{num_classes} classes, {num_views} views; ms per image")
    print(f"{'images':<14}", *(f"{f'{window.start + 1}-{window.stop}':>10}" for window in windows))
    for name, timer in timers.items():
        timer(stream, views[:WARM_UP_IMAGE_COUNT])
        step_seconds = timer(stream, views)
        print(f"{name:<14}", *(f"{1e3 * fmean(step_seconds[window]):10.2f}" for window in windows), flush=True)


def compare_batches(
    name: str, method: Method, official_step: Callable[[Batch], Tensor], batches: Sequence[Batch]
) -> None:
    """Alternate between both implementations, and print their median times and the agreement of their predictions."""
    seconds: list[list[float]] = [[], []]
    predictions: list[list[Tensor]] = [[], []]
    for batch in batches:
        for index, step in enumerate((method.step, official_step)):
            start_time = time.perf_counter()
            logits = step(batch)
            seconds[index].append(time.perf_counter() - start_time)
            predictions[index].append(logits.argmax(1))
    own_ms, official_ms = (1e3 * median(values) for values in seconds)
    agreement = torch.eq(*map(torch.cat, predictions)).float().mean()
    print(
        f"{name}, {method.classes} classes, batches of {len(batches[0].views)}: {own_ms:.2f} ms, official "
        f"{official_ms:.2f} ms, speedup {official_ms / own_ms:.1f}, equal predictions {agreement:.1%}"
    )


def compare_lame(checkout: Path, num_classes: int) -> None:
    """Compare LAME with the affinity and the optimization of the official code."""
    module = import_official_module("adaptation.lame", checkout / "src/adaptation/lame.py")
    settings = load_method_settings("lame")
    num_images = LAME_BATCH_COUNT * settings.options["batch_size"]
    stream = SyntheticStream(num_classes, num_images, num_views=1)
    method = settings.build(stream.task)
    affinity = module.rbf_affinity(sigma=1.0, knn=settings.options["neighbours"])

    @torch.no_grad()
    def official_step(batch: Batch) -> Tensor:
        embeddings = batch.views[:, 0]
        probabilities = (stream.task.logit_scale * embeddings @ stream.task.text_embeddings.T).softmax(1)
        return module.laplacian_optimization(-(probabilities + 1e-10).log(), affinity(F.normalize(embeddings)))

    batches = list(stream.load_batch(slice(0, num_images)).split(method.batch_size))
    compare_batches("lame", method, official_step, batches)


class ZeroShotClassifier(nn.Module):
    """Maps normalized pixels to a task's zero-shot logits."""

    def __init__(self, image_tower: nn.Module, task: Task) -> None:
        super().__init__()
        self.image_tower = image_tower
        self._task = task

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the logits, shape (N, C)."""
        return self._task.logit_scale * F.normalize(self.image_tower(inputs)) @ self._task.text_embeddings.T


def compare_delta(checkout: Path, num_classes: int, batch_size: int) -> None:
    """Compare DELTA with the official Tent + DELTA on RN50."""
    module = import_official_module("delta", checkout / "algorithms/delta.py")
    towers = load_towers(resolve_backbone("rn50"), torch.device("cpu"), None)
    torch.manual_seed(0)
    task = Task(text_embeddings=F.normalize(torch.randn(num_classes, towers.visual.output_dim)), logit_scale=100.0)
    config = read_yaml(checkout / "configs/imagenet/imagenetc_tentdelta.yaml") | {"class_num": num_classes}
    with emulate_cuda():
        official = module.DELTA(SimpleNamespace(**config), ZeroShotClassifier(copy.deepcopy(towers.visual), task))
    method = load_method_settings("delta").build(replace(task, towers=lambda _: towers))

    size = towers.backbone.resize_config.size
    color_patches = 255 * torch.rand(DELTA_BATCH_COUNT * batch_size, 3, 4, 4)
    pixels = F.interpolate(color_patches, size, mode="bilinear").byte().permute(0, 2, 3, 1).contiguous().unsqueeze(1)
    batches = list(Batch(views=torch.empty(len(pixels), 1, 0), pixels=pixels).split(batch_size))

    def official_step(batch: Batch) -> Tensor:
        assert batch.pixels is not None
        # torchvision's transforms, which the official code uses, return this layout.
        return official(towers.normalize_pixels(batch.pixels[:, 0]).contiguous(), None)

    compare_batches("delta", method, official_step, batches)


def main() -> None:
    """Run the benchmark."""
    parser = create_parser(__doc__)
    for name in ("ltta", "dpe", "lame", "delta"):
        parser.add_argument(f"--{name}", type=Path, metavar="CHECKOUT")
    parser.add_argument("--classes", type=int, nargs="+", default=[100])
    parser.add_argument("--images", type=int, default=600, help="the length of the stream of L-TTA and DPE")
    parser.add_argument("--views", type=int, default=16, help="at least 10, which the official DPE needs")
    parser.add_argument("--delta-batch-size", type=int, default=4)
    args = parser.parse_args()
    checkouts = {name: path for name in ("ltta", "dpe") if (path := getattr(args, name))}
    if not (checkouts or args.lame or args.delta):
        parser.error("pass at least one of --ltta, --dpe, --lame and --delta")

    torch.set_num_threads(1)
    for num_classes in args.classes:
        if checkouts:
            compare_ltta(checkouts, num_classes, args.images, args.views)
        if args.lame:
            compare_lame(args.lame, num_classes)
        if args.delta:
            compare_delta(args.delta, num_classes, args.delta_batch_size)


if __name__ == "__main__":
    main()
