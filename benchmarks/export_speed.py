"""Time `ltta export` on generated images with a synthetic state, and the split on synthetic embeddings.

    python benchmarks/export_speed.py --images 50000

Each command is timed twice: into an empty directory, and again with nothing to change. No model is loaded.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import LTTA_COMMAND, create_parser, get_peak_memory_gb, time_command
from PIL import Image
from torch.nn import functional as F

from ltta.data.image_io import ImageRecord
from ltta.exporting.selection import LabelledImage
from ltta.exporting.split import split_images
from ltta.labelling.config import create_zero_shot_config
from ltta.labelling.label import Label
from ltta.labelling.state import LabelState, save_label_state
from ltta.utils.hashing import hash_file

CLASS_NAMES = [f"class {index}" for index in range(100)]
# The embedding dimensions of siglip2_b16 and dinov2_s.
EMBED_DIMS = (768, 384)
BURST_LENGTH = 3
IMAGES_PER_DIRECTORY = 1000


def write_labelled_images(image_directory: Path, state_path: Path, image_count: int) -> list[LabelledImage]:
    """Write small JPEG files whose names repeat in each subdirectory, and a state with a label for each."""
    generator = np.random.default_rng(0)
    images = []
    for index in range(image_count):
        relative_path = f"{index // IMAGES_PER_DIRECTORY}/{index % IMAGES_PER_DIRECTORY}.jpg"
        path = image_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path)
        image = LabelledImage(
            record=ImageRecord(path, hash_file(path)),
            relative_path=relative_path,
            class_name=CLASS_NAMES[index // BURST_LENGTH % len(CLASS_NAMES)],
            confidence=0.9,
            is_reviewed=False,
        )
        images.append(image)

    config = create_zero_shot_config(
        CLASS_NAMES,
        templates=(),
        method="auto",
        method_overrides={},
        config_directories=(),
        backbone_name=None,
        weights_path=None,
        prior_path=None,
    )
    labels = {image.record.digest: Label(image.class_name, image.confidence, (), image.class_name) for image in images}
    state = LabelState(config=config, uses_auxiliary_encoder=True, method_state=None, predicted_labels=labels)
    save_label_state(state_path, state)
    return images


def measure_command(*command: str) -> str:
    """Run a command, and format its wall time and its CPU time, which depends less on other load."""
    start_times = os.times()
    wall_seconds = time_command(*command).seconds
    end_times = os.times()
    user_seconds = end_times.children_user - start_times.children_user
    system_seconds = end_times.children_system - start_times.children_system
    return f"{wall_seconds:.0f} s ({user_seconds + system_seconds:.0f} s of CPU time)"


def time_split(images: list[LabelledImage]) -> float:
    """Return the CPU seconds that the split takes if all images are in bursts of near-duplicates."""
    torch.manual_seed(0)
    burst_indices = torch.arange(len(images)) // BURST_LENGTH
    parts = [torch.randn(len(images), dim)[burst_indices] + 0.05 * torch.randn(len(images), dim) for dim in EMBED_DIMS]
    embeddings = torch.cat([F.normalize(part) for part in parts], dim=1)
    start_time = time.process_time()
    split_images(images, embeddings, num_encoders=len(EMBED_DIMS), validation_fraction=0.2, seed=0)
    return time.process_time() - start_time


def main() -> None:
    """Print the timings."""
    parser = create_parser(__doc__)
    parser.add_argument("--images", type=int, default=50_000, help="number of images (default: 50000)")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory_name:
        root = Path(directory_name)
        images = write_labelled_images(root / "photos", root / "photos.state", args.images)
        command = [*LTTA_COMMAND, "export", f"{root}/photos", f"--state={root}/photos.state", f"--cache-dir={root}"]
        # As after `ltta label`, the content hashes are cached. Hard links invalidate them, so they come last.
        time_command(*command, "--format=label-studio", f"--out={root}/warm-up")
        for options, output_name in [
            (["--format=label-studio"], "tasks"),
            (["--format=directories"], "copies"),
            (["--format=directories", "--mode=symlink"], "symlinks"),
            (["--format=xmp"], "photos"),
            (["--format=directories", "--mode=hardlink"], "hardlinks"),
        ]:
            timings = [measure_command(*command, *options, f"--out={root / output_name}") for _ in range(2)]
            print(f"{' '.join(options)}: {', then '.join(timings)}", flush=True)
    print(f"Split: {time_split(images):.0f} s of CPU time, {get_peak_memory_gb():.1f} GB")


if __name__ == "__main__":
    main()
