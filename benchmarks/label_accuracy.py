"""Measure the accuracy and the calibration of `Labeller` on directories with one subdirectory per class.

    python benchmarks/label_accuracy.py backbones DIRECTORY ...
    python benchmarks/label_accuracy.py prompts DIRECTORY ...
    python benchmarks/label_accuracy.py languages GROCERY_DIRECTORY

`backbones` and `prompts` print means over the directories. `languages` labels the classes of the Grocery Store dataset
that grocery_names.csv translates; those translations are model-written. All figures are percentages.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import create_parser
from torchmetrics.functional.classification import binary_calibration_error

from ltta import Labeller
from ltta.labelling.defaults import CLIP_BACKBONE, DEFAULT_BACKBONE, DEFAULT_UNSURE_THRESHOLD

type Sample = Mapping[Path, str]
"""The class name of each image."""
type Row = dict[str, Any]

TEMPLATE_SETS = (["a photo of a {}."], ["this is a photo of {}."], ["{}"], ["a photo of a {}.", "{}"])
STREAM_SEEDS = range(3)
SMALL_SAMPLE_SIZE = 20
TRANSLATIONS_PATH = Path(__file__).with_name("grocery_names.csv")


def list_sample(directory: Path) -> Sample:
    """Return the images under `directory`, each with the name of its subdirectory."""
    return {path: path.relative_to(directory).parts[0] for path in Labeller.list_images(directory)}


def shuffle_paths(sample: Sample, seed: int) -> list[Path]:
    """Return the images in a random order."""
    paths = list(sample)
    return [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]


def score_labeller(labeller: Labeller, sample: Sample, paths: Sequence[Path], *, online: bool = False) -> Row:
    """Label `paths`, and return the scores in percent."""
    labels = labeller.label(paths, online=online)
    true_names = [sample[path] for path in paths]
    is_correct = torch.from_numpy(np.equal([label.name for label in labels], true_names))
    confidences = torch.tensor([label.confidence for label in labels])
    is_unsure = confidences < DEFAULT_UNSURE_THRESHOLD
    scores = {
        "zero-shot": np.equal([label.zero_shot for label in labels], true_names).mean(),
        "accuracy": is_correct.float().mean(),
        "calibration error": binary_calibration_error(confidences, is_correct.long()),
        "unsure": is_unsure.float().mean(),
        "unsure and wrong": (is_unsure & ~is_correct).float().mean(),
    }
    return {name: 100 * float(score) for name, score in scores.items()}


def score_modes(sample: Sample, **options: Any) -> Iterator[Row]:
    """Score one backbone without adaptation, and with `auto` in each mode. `options` are passed to `Labeller`."""
    class_names = sorted(set(sample.values()))
    paths = list(sample)
    yield {"mode": "zero-shot"} | score_labeller(Labeller(class_names, method="zero_shot", **options), sample, paths)

    for partner in ("dinov2_s", "none"):
        auto_options = options | {"settings": {"partner": partner}}
        scores = score_labeller(Labeller(class_names, **auto_options), sample, paths)
        yield {"mode": f"whole set, partner={partner}"} | scores
        for seed in STREAM_SEEDS:
            stream = shuffle_paths(sample, seed)
            scores = score_labeller(Labeller(class_names, **auto_options), sample, stream, online=True)
            yield {"mode": f"online, partner={partner}"} | scores

    for seed in STREAM_SEEDS:
        stream = shuffle_paths(sample, seed)
        scores = score_labeller(Labeller(class_names, **options), sample, stream[:SMALL_SAMPLE_SIZE])
        yield {"mode": f"{SMALL_SAMPLE_SIZE} images"} | scores

    examples = {sample[path]: path for path in shuffle_paths(sample, seed=0)}
    labeller = Labeller(class_names, **options)
    labeller.teach(list(examples.values()), list(examples))
    other_paths = [path for path in paths if path != examples[sample[path]]]
    yield {"mode": "one example per class"} | score_labeller(labeller, sample, other_paths)


def score_backbones(args: argparse.Namespace) -> pd.DataFrame:
    """Return the scores of each backbone, mode and directory, averaged over the seeds."""
    rows = [
        {"backbone": backbone, "dataset": directory.name} | row
        for backbone, directory in product(args.backbones, args.directories)
        for row in score_modes(list_sample(directory), backbone=backbone, precision=args.precision)
    ]
    return pd.DataFrame(rows).groupby(["backbone", "mode", "dataset"], sort=False).mean()


def compare_backbones(args: argparse.Namespace) -> list[pd.DataFrame]:
    """Return the mean scores of each backbone and mode, and the accuracy on each directory."""
    scores = score_backbones(args)
    means = scores.groupby(["backbone", "mode"], sort=False).mean()
    means["errors marked unsure"] = 100 * means["unsure and wrong"] / (100 - means["accuracy"])
    means["accuracy of unsure"] = 100 - 100 * means.pop("unsure and wrong") / means["unsure"]
    gains = scores["accuracy"] - scores["zero-shot"]
    means["lowest gain"] = gains.groupby(["backbone", "mode"], sort=False).min()
    return [means, scores["accuracy"].unstack("dataset", sort=False)]


def compare_prompts(args: argparse.Namespace) -> list[pd.DataFrame]:
    """Return the mean scores of each set of templates with the default backbone."""
    rows = []
    for templates, directory in product(TEMPLATE_SETS, args.directories):
        sample = list_sample(directory)
        labeller = Labeller(sorted(set(sample.values())), template=templates, precision=args.precision)
        rows.append({"template": " + ".join(templates)} | score_labeller(labeller, sample, list(sample)))
    return [pd.DataFrame(rows).groupby("template", sort=False).mean()]


def compare_languages(args: argparse.Namespace) -> list[pd.DataFrame]:
    """Return the scores with the class names of each language."""
    (directory,) = args.directories
    translations = pd.read_csv(TRANSLATIONS_PATH).set_index("en", drop=False)
    english_sample = {path: name for path, name in list_sample(directory).items() if name in translations.index}
    variants = [(CLIP_BACKBONE, TEMPLATE_SETS[0]), *product([DEFAULT_BACKBONE], TEMPLATE_SETS)]
    rows = []
    for (backbone, templates), (language, names) in product(variants, translations.items()):
        sample = {path: names[english_name] for path, english_name in english_sample.items()}
        labeller = Labeller(names, backbone=backbone, template=templates, precision=args.precision)
        columns = {"backbone": backbone, "template": " + ".join(templates), "language": language}
        rows.append(columns | score_labeller(labeller, sample, list(sample)))
    return [pd.DataFrame(rows).set_index(["backbone", "template", "language"])]


def main() -> None:
    """Run the selected comparison."""
    comparisons = {"backbones": compare_backbones, "prompts": compare_prompts, "languages": compare_languages}
    parser = create_parser(__doc__)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--backbones", nargs="+", default=[CLIP_BACKBONE, DEFAULT_BACKBONE], help="for `backbones`")
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()

    for table in comparisons[args.comparison](args):
        print(table.reset_index().to_markdown(index=False, floatfmt=".1f"), end="\n\n")


if __name__ == "__main__":
    main()
