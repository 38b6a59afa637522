"""Time a method's step through the Lightning loop on synthetic embeddings, and track memory along the stream.

python benchmarks/step_latency.py --classes 1000 --views 16 --images 50000
"""

import tempfile
import time
from pathlib import Path
from typing import Any, override

import torch
from common import SyntheticStream, create_parser, get_peak_memory_gb
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger

from ltta.callbacks.metrics import Scores
from ltta.experiment.trainer import run_test_loop
from ltta.settings.method import load_method_settings


class DecileTimer(Callback):
    """Prints the time per image and the peak memory for each tenth of the stream."""

    def __init__(self, num_images: int) -> None:
        self._images_per_decile = max(1, num_images // 10)
        self._seen_count = 0

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_decile()

    @override
    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any) -> None:
        self._seen_count += len(outputs)
        image_count = self._seen_count - self._start_count
        if image_count < self._images_per_decile:
            return
        wall_ms = 1e3 * (time.perf_counter() - self._start_wall_time) / image_count
        cpu_ms = 1e3 * (time.process_time() - self._start_cpu_time) / image_count
        print(
            f"{self._seen_count:>7,} images: {wall_ms:6.2f} ms per image ({cpu_ms:6.2f} ms of CPU time), "
            f"peak {get_peak_memory_gb():.2f} GB",
            flush=True,
        )
        self._start_decile()

    def _start_decile(self) -> None:
        self._start_count = self._seen_count
        self._start_wall_time = time.perf_counter()
        self._start_cpu_time = time.process_time()


def main() -> None:
    """Run the benchmark."""
    parser = create_parser(__doc__)
    parser.add_argument("--method", default="ltta")
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--views", type=int, default=1)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--log", action="store_true", help="log the curves with a CSVLogger")
    args = parser.parse_args()

    settings = load_method_settings(args.method)
    stream = SyntheticStream(args.classes, args.images, args.views, has_auxiliary_encoder=settings.partner != "none")
    with tempfile.TemporaryDirectory() as work_directory:
        monitor = run_test_loop(
            settings.build(stream.task),
            load_batch=stream.load_batch,
            scores=Scores(stream.labels, args.classes),
            callbacks=[DecileTimer(args.images)],
            loggers=[CSVLogger(work_directory)] if args.log else [],
            checkpoint_path=Path(work_directory, "checkpoint.pt"),
            input_fingerprint="",
            device=torch.device("cpu"),
        )
    print(f"{1e3 * monitor.seconds / args.images:.2f} ms per image overall")


if __name__ == "__main__":
    main()
