"""Train the network of `auto` on the pools of embed.py: once on all datasets, and once without each.

    python scripts/auto/train.py --pools pools --out networks

All networks see the same problems, in one `torch.vmap`. A network skips each problem that contains an image of its
held-out dataset. `full/all.safetensors` is the packaged src/ltta/methods/auto/network.safetensors.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
from pools import Pool, load_pools
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F
from training_problems import Problem, sample_problem

from ltta.data.sampling import UNKNOWN_LABEL
from ltta.methods.auto.evidence import SetStatistics
from ltta.methods.auto.fitting import GATE_OUTPUT_SIZES, Prediction, compute_initial_outlier_logits, fit_rounds
from ltta.methods.auto.network import Network
from ltta.methods.auto.terms import CandidateFeatures, LinearTerms

type Parameters = dict[str, Tensor]

# The sizes of each perceptron's groups of inputs, and of its layers.
_CONTEXT_SIZE = len(SetStatistics._fields) + 5
_SUMMARY_INPUTS = {
    "context": _CONTEXT_SIZE,
    "image": 5,
    "terms": len(LinearTerms._fields),
    "neighbor_terms": GATE_OUTPUT_SIZES["neighbor_weights"],
    "features": len(CandidateFeatures._fields),
}
_OUTLIER_INPUTS = {"margins": 4, "median_margins": 4, "typicality": 7, "neighbors": 18}
ARCHITECTURE = {
    "gate": ({"context": _CONTEXT_SIZE}, [24, sum(GATE_OUTPUT_SIZES.values())]),
    "temperature": (_SUMMARY_INPUTS, [16, 1]),
    "outlier": (_SUMMARY_INPUTS | _OUTLIER_INPUTS, [32, 16, 1]),
    "initial_outlier": ({"margins": 4}, [8, 1]),
}
# Rounded from a fit of constant weights to all development datasets.
INITIAL_GATE_OUTPUTS = {
    "term_weights": [1.5, 0.8, 0.3, 1, -0.5, 0.3, -1, 2, 2],
    "neighbor_weights": [0.4, 0.4, 0.4, 0.2, 0.2, 0.2],
    "log_scale": [0],
    "attention_weights": [1, -0.5, 0.2, 0, 1, 0.5],
    "attention_biases": [0, 0, 0],
}

LEARNING_RATE = 4e-3
WARMUP_STEPS = 50
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 1.5
CROSS_ENTROPY_WEIGHT = 0.3
CLASS_BALANCED_SHARE = 0.4
# The weight of an image that zero-shot gets right, in a problem where `auto` is the worse of the two.
HARM_WEIGHT = 1.5
# The weight of other images if many listed classes are absent. There, avoiding harm matters more than gaining.
SPARSE_PROBLEM_WEIGHT = 0.3
# The weight of an outlier in the rejection loss. One from a held-out class often cannot be told from a listed class.
HELD_OUT_WEIGHT = 0.25
UNRELATED_WEIGHT = 1.5
# A problem with fewer scored images has a smaller weight, because its gradient is noisy.
FULL_WEIGHT_IMAGE_COUNT = 60


def _find_terms(*names: str) -> list[int]:
    return [LinearTerms._fields.index(name) for name in names]


_TERM_COUNT = len(LinearTerms._fields)
# The gate's outputs that stay 0 in each ablation. With None, the gate is constant instead.
ABLATIONS: dict[str, Sequence[int] | None] = {
    "full": [],
    "constant_gate": None,
    "no_text": _find_terms("text"),
    "no_centroids": _find_terms("backbone_centroid", "auxiliary_centroid"),
    "no_bias_terms": _find_terms("zero_shot_frequency", "class_bias"),
    "no_neighbors": range(_TERM_COUNT, _TERM_COUNT + GATE_OUTPUT_SIZES["neighbor_weights"]),
}


def initialize_parameters() -> Parameters:
    """Return the parameters of one network, whose perceptrons start with nearly constant outputs."""
    generator = torch.Generator().manual_seed(0)

    def sample_weight(output_size: int, input_size: int, fan_in: int) -> Tensor:
        return (2 * torch.rand(output_size, input_size, generator=generator) - 1) / fan_in**0.5

    parameters = {}
    for name, (input_sizes, layer_sizes) in ARCHITECTURE.items():
        parameters[f"{name}.bias"] = torch.zeros(layer_sizes[0])
        for group, size in input_sizes.items():
            parameters[f"{name}.input.{group}"] = sample_weight(layer_sizes[0], size, sum(input_sizes.values()))
        for index, (input_size, output_size) in enumerate(pairwise(layer_sizes), start=1):
            parameters[f"{name}.{index}.weight"] = sample_weight(output_size, input_size, input_size)
            parameters[f"{name}.{index}.bias"] = torch.zeros(output_size)
        parameters[f"{name}.{len(layer_sizes) - 1}.weight"] *= 0.05
    parameters["gate.1.bias"] = torch.tensor(
        [value for name in GATE_OUTPUT_SIZES for value in INITIAL_GATE_OUTPUTS[name]]
    )
    parameters["outlier.2.bias"] -= 1
    return parameters


def create_masks(ablation: str, parameters: Parameters) -> Parameters:
    """Return a factor of 0 or 1 for each parameter."""
    masks = {name: torch.ones_like(parameter) for name, parameter in parameters.items()}
    output_indices = ABLATIONS[ablation]
    if output_indices is None:
        masks["gate.1.weight"].zero_()
    else:
        masks["gate.1.weight"][list(output_indices)] = 0
        masks["gate.1.bias"][list(output_indices)] = 0
    return masks


def predict(parameters: Parameters, problem: Problem) -> Prediction:
    """Fit `auto` with `parameters`, and predict the scored images."""
    classifier = fit_rounds(Network(parameters), problem.reference, problem.outlier_reference, refine=problem.refine)
    return classifier.predict_memory() if problem.queries is None else classifier.predict(problem.queries)


def compute_loss(parameters: Parameters, problem: Problem) -> Tensor:
    """Return the sum of a soft error rate, a calibration loss and, for an open-set problem, a rejection loss."""
    prediction = predict(parameters, problem)
    zero_shot_logits = torch.cat([chunk.zero_shot_logits for chunk in problem.evidence])
    is_outlier = problem.labels == UNKNOWN_LABEL
    is_known = problem.is_scored & ~is_outlier
    labels = problem.labels.clamp_min(0)

    uniform_weights = F.normalize(is_known.float(), p=1, dim=0)
    class_sizes = (labels[:, None] == labels[None]).float() @ is_known.float()
    balanced_weights = F.normalize(is_known / (class_sizes + 1), p=1, dim=0)
    weights = uniform_weights.lerp(balanced_weights, CLASS_BALANCED_SHARE)
    is_zero_shot_correct = zero_shot_logits.argmax(1) == labels
    is_correct = prediction.logits.argmax(1) == labels
    is_harmful = weights @ (is_correct.float() - is_zero_shot_correct.float()) < 0
    base_weight = 1.0 if problem.has_most_classes else SPARSE_PROBLEM_WEIGHT
    weights = weights * torch.where(is_harmful & is_zero_shot_correct, HARM_WEIGHT, base_weight)
    log_likelihoods = prediction.logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
    loss = weights @ (1 - log_likelihoods.exp() - CROSS_ENTROPY_WEIGHT * log_likelihoods)

    logits = prediction.logits.detach()
    confidences = (logits / prediction.temperatures).softmax(1).amax(1).clamp(1e-4, 1 - 1e-4)
    outcome_likelihoods = torch.where(is_correct, confidences, 1 - confidences)
    loss = loss - uniform_weights @ outcome_likelihoods.log()

    if problem.outlier_reference is not None:
        margins = torch.cat([problem.outlier_reference.measure(chunk).margins for chunk in problem.evidence])
        outlier_weight = HELD_OUT_WEIGHT if len(problem.datasets) == 1 else UNRELATED_WEIGHT
        for outlier_logits in (prediction.outlier_logits, compute_initial_outlier_logits(Network(parameters), margins)):
            cross_entropies = F.softplus(torch.where(is_outlier, -outlier_logits, outlier_logits))
            cross_entropies = cross_entropies * torch.where(is_outlier, outlier_weight, 1)
            loss = loss + F.normalize(problem.is_scored.float(), p=1, dim=0) @ cross_entropies
    return loss * (problem.is_scored.sum() / FULL_WEIGHT_IMAGE_COUNT).clamp_max(1).sqrt()


def train_networks(
    ablations: Sequence[str], held_out: Sequence[frozenset[str]], problems: Iterator[Problem], step_count: int
) -> Parameters:
    """Train one network per pair of `ablations[i]` and `held_out[i]`, and return their stacked parameters."""
    device = next(problems).labels.device
    initial_parameters = initialize_parameters()
    sizes = [parameter.numel() for parameter in initial_parameters.values()]

    def flatten(parameters: Parameters) -> Tensor:
        return torch.cat([parameter.flatten() for parameter in parameters.values()]).to(device)

    def unflatten(rows: Tensor) -> Parameters:
        pairs = zip(initial_parameters.items(), rows.split(sizes, dim=1), strict=True)
        return {name: values.reshape(-1, *parameter.shape) for (name, parameter), values in pairs}

    masks = torch.stack([flatten(create_masks(ablation, initial_parameters)) for ablation in ablations])
    rows = (flatten(initial_parameters) * masks).requires_grad_()
    is_weight = flatten({name: torch.full_like(values, values.ndim > 1) for name, values in initial_parameters.items()})
    optimizer = torch.optim.Adam([rows], betas=(0.9, 0.995))

    start_time = time.monotonic()
    for step, problem in zip(range(step_count), problems, strict=False):
        # The oneDNN product of `ltta.utils.ops.linear` has no rule for `torch.vmap`.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            losses = torch.vmap(compute_loss, in_dims=(0, None))(unflatten(rows), problem)
        (gradients,) = torch.autograd.grad(losses.sum(), rows)
        is_allowed = masks.new_tensor([[datasets.isdisjoint(problem.datasets)] for datasets in held_out])
        rows.grad = (gradients * masks * is_allowed).renorm(p=2, dim=0, maxnorm=MAX_GRADIENT_NORM)

        learning_rate = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1 - step / step_count)
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()
        with torch.no_grad():
            rows *= 1 - learning_rate * WEIGHT_DECAY * is_weight
        if step % 250 == 0:
            print(f"step {step} of {step_count}, {time.monotonic() - start_time:.0f} s", flush=True)
    return unflatten(rows.detach())


def iterate_problems(pools: Sequence[Pool]) -> Iterator[Problem]:
    """Yield a fixed, endless sequence of random problems."""
    rng = np.random.default_rng(0)
    while True:
        yield sample_problem(pools, rng)


def main() -> None:
    """Write `ABLATION/DATASET.safetensors` for each held-out dataset, and `full/all.safetensors`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pools", type=Path, required=True, help="the output directory of embed.py")
    parser.add_argument("--out", type=Path, required=True, help="the directory of the networks")
    parser.add_argument("--steps", type=int, default=4000, help="the number of problems")
    parser.add_argument("--folds", type=int, help="hold out this many groups of datasets, instead of each dataset")
    parser.add_argument("--ablations", action="store_true", help="train the held-out networks of each ablation")
    parser.add_argument("--shard-count", type=int, default=1, help="the number of processes that share the networks")
    parser.add_argument("--shard-index", type=int, default=0, help="the index of this process")
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()

    torch.set_flush_denormal(True)
    pools = load_pools(args.pools, args.device)
    datasets = sorted({pool.dataset for pool in pools})
    fold_count = args.folds or len(datasets)
    folds = [frozenset(datasets[index::fold_count]) for index in range(fold_count)]
    networks = list(product(ABLATIONS, folds) if args.ablations else product(["full"], [*folds, frozenset()]))
    networks = networks[args.shard_index :: args.shard_count]
    parameters = train_networks(
        ablations=[ablation for ablation, _ in networks],
        held_out=[fold for _, fold in networks],
        problems=iterate_problems(pools),
        step_count=args.steps,
    )
    for index, (ablation, fold) in enumerate(networks):
        (args.out / ablation).mkdir(parents=True, exist_ok=True)
        for file_stem in fold or ["all"]:
            path = args.out / ablation / f"{file_stem}.safetensors"
            save_file({name: values[index].cpu().clone() for name, values in parameters.items()}, path)


if __name__ == "__main__":
    main()
