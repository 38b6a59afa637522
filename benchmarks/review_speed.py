"""Time `ltta review` in headless Chromium, on generated images with synthetic cached embeddings.

    python benchmarks/review_speed.py --images 5000
    python benchmarks/review_speed.py --images 50000

The state has the default method and encoders. No image is encoded, and no thumbnail is cached at the start.
"""

import io
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median, quantiles

import numpy as np
import psutil
import torch
from common import LTTA_COMMAND, create_parser, time_command
from open_clip import IMAGENET_CLASSNAMES
from PIL import Image
from playwright.sync_api import Page, sync_playwright
from torch.nn import functional as F

from ltta.cache.file_hashes import hash_image_files
from ltta.encoders.image_encoder import make_cache_key
from ltta.labelling.assembly import assemble_components
from ltta.labelling.config import create_runtime_settings, create_zero_shot_config
from ltta.labelling.defaults import DEFAULT_METHOD

IMAGE_SIZE = (640, 480)
TEMPLATE_IMAGE_COUNT = 100
SUBDIRECTORY_SIZE = 1000
SCROLL_PIXELS_PER_FRAME = 40

# Resolves to the durations of 300 frames, in milliseconds.
SCROLL_SCRIPT = """async (step) => {
    const grid = document.getElementById("grid");
    const times = [];
    while (times.length <= 300) {
        times.push(await new Promise(requestAnimationFrame));
        grid.scrollTop += step;
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""
# Presses a key, and resolves to the milliseconds until the page shows the correction, and until it has the new labels.
CORRECTION_SCRIPT = """async (key) => {
    const { store, storeEvents } = await import("./store.js");
    const waitUntil = (isDone) => new Promise((resolve) => {
        storeEvents.addEventListener("status", () => isDone() && resolve(performance.now() - start));
    });
    const correctedCount = store.subset_counts.corrected;
    const predictionsVersion = store.predictions_version;
    const start = performance.now();
    const acknowledged = waitUntil(() => store.subset_counts.corrected > correctedCount);
    window.relabelled = waitUntil(() => store.predictions_version > predictionsVersion && !store.is_relabelling);
    document.getElementById("grid").dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    return acknowledged;
}"""
IS_SCREEN_LOADED_SCRIPT = """() => {
    const images = [...document.querySelectorAll(".tile img")];
    return images.length > 0 && images.every((image) => image.naturalWidth > 0);
}"""


def write_images(directory: Path, count: int) -> list[Path]:
    """Write JPEG files that differ in content, by a number after the end of the image."""
    generator = np.random.default_rng(0)
    templates = []
    for _ in range(TEMPLATE_IMAGE_COUNT):
        buffer = io.BytesIO()
        Image.fromarray(generator.integers(0, 256, (6, 8, 3), dtype=np.uint8)).resize(IMAGE_SIZE).save(buffer, "JPEG")
        templates.append(buffer.getvalue())
    paths = [directory / str(index // SUBDIRECTORY_SIZE) / f"IMG_{index:06}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(templates[index % len(templates)] + str(index).encode())
    return paths


def cache_synthetic_embeddings(paths: Sequence[Path], class_names: Sequence[str], cache_dir: Path) -> None:
    """Store a noisy, long-tailed sample around the classes' text embeddings as the embeddings of `paths`."""
    config = create_zero_shot_config(
        class_names,
        templates=(),
        method=DEFAULT_METHOD,
        method_overrides={},
        config_directories=(),
        backbone_name=None,
        weights_path=None,
        prior_path=None,
    )
    runtime = create_runtime_settings(precision="auto", device="cpu", cache_dir=cache_dir)
    pipeline = assemble_components(config, runtime, recorded_precisions=None).pipeline
    task, loader = pipeline.build_task(), pipeline.batch_loader
    keys = [make_cache_key(image, 0, loader.transform_config) for image in hash_image_files(paths, cache_dir)]

    torch.manual_seed(0)
    labels = torch.multinomial(10 ** -torch.linspace(0, 1, len(class_names)), len(paths), replacement=True)
    auxiliary_centers = F.normalize(torch.randn(len(class_names), task.auxiliary_embed_dim))
    for encoder, centers in [
        (loader.encoder, 0.2 * task.text_embeddings),
        (loader.auxiliary_encoder, auxiliary_centers),
    ]:
        embeddings = F.normalize(centers[labels] + F.normalize(torch.randn(len(paths), centers.shape[1])))
        encoder.cache.put({key: row.tobytes() for key, row in zip(keys, embeddings.numpy(), strict=True)})


def print_durations(title: str, milliseconds: Sequence[float]) -> None:
    """Print the median and the maximum."""
    print(f"{title}: median {median(milliseconds):.0f} ms, maximum {max(milliseconds):.0f} ms", flush=True)


def measure_page(page: Page, url: str, correction_count: int) -> None:
    """Print the times of the first screen, of corrections and of scrolling."""
    start_time = time.perf_counter()
    page.goto(url)
    page.wait_for_function(IS_SCREEN_LOADED_SCRIPT)
    print(f"first screen with all its thumbnails: {time.perf_counter() - start_time:.2f} s")

    acknowledgements, relabellings = [], []
    for _ in range(correction_count):
        acknowledgements.append(page.evaluate(CORRECTION_SCRIPT, "2"))
        relabellings.append(page.evaluate("window.relabelled"))
    print_durations("correction shown as saved", acknowledgements)
    print_durations("new labels shown", relabellings)

    acknowledgements = []
    for _ in range(correction_count):
        acknowledgements.append(page.evaluate(CORRECTION_SCRIPT, "2"))
        page.wait_for_timeout(200)
    print_durations("correction shown as saved, during relabelling", acknowledgements)
    page.evaluate("window.relabelled")

    frames = page.evaluate(SCROLL_SCRIPT, SCROLL_PIXELS_PER_FRAME)
    print_durations(f"frames while scrolling (95th percentile {quantiles(frames, n=20)[-1]:.0f} ms)", frames)

    start_time = time.perf_counter()
    page.keyboard.press("n")
    page.locator("#answers button").first.wait_for()
    print(f"first question of Review next: {time.perf_counter() - start_time:.2f} s")


def main() -> None:
    """Run the benchmark."""
    parser = create_parser(__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=50)
    parser.add_argument("--corrections", type=int, default=10)
    parser.add_argument("--cache-seed", type=Path, help="a cache directory to start from, to reuse text embeddings")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        if args.cache_seed is not None:
            shutil.copytree(args.cache_seed, directory / "cache")
        class_names = IMAGENET_CLASSNAMES[:: len(IMAGENET_CLASSNAMES) // args.classes][: args.classes]
        cache_synthetic_embeddings(write_images(directory / "photos", args.images), class_names, directory / "cache")
        arguments = [f"{name}/photos", "--state", f"{name}/state", "--cache-dir", f"{name}/cache", "--device", "cpu"]
        time_command(*LTTA_COMMAND, "label", *arguments, "--out", f"{name}/labels.csv", "--classes", *class_names)

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        start_time = time.perf_counter()
        command = [*LTTA_COMMAND, "review", *arguments, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(match[0] for line in server.stdout if (match := re.search(r"http://\S+", line)))
                print(f"server ready: {time.perf_counter() - start_time:.1f} s")
                measure_page(page, url, args.corrections)
                print(f"server memory: {psutil.Process(server.pid).memory_info().rss / 1e9:.1f} GB")
            finally:
                server.kill()


if __name__ == "__main__":
    main()
