"""The embedded sample of each development dataset, which embed.py writes and the other scripts read."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

_TENSOR_NAMES = ("labels", "embeddings", "auxiliary_embeddings", "text_embeddings", "concept_embeddings")


@dataclass(frozen=True, kw_only=True)
class Pool:
    """N labelled images of a dataset with C classes, embedded by one backbone and the auxiliary encoder.

    Attributes:
        dataset: The dataset's name.
        backbone: The backbone's name.
        class_names: All classes of the dataset, some of which may have no image in the pool.
        logit_scale: The backbone's factor from cosine similarities to logits.
        labels: Shape (N,).
        embeddings: Shape (N, D_0).
        auxiliary_embeddings: Shape (N, D_1).
        text_embeddings: Shape (C, D_0).
        concept_embeddings: Those of `auto`'s background concepts, shape (B, D_0).
    """

    dataset: str
    backbone: str
    class_names: list[str]
    logit_scale: float
    labels: Tensor
    embeddings: Tensor
    auxiliary_embeddings: Tensor
    text_embeddings: Tensor
    concept_embeddings: Tensor


def save_pool(pool: Pool, directory: Path) -> None:
    """Write `pool` to a file that is named after its dataset and backbone."""
    tensors = {name: getattr(pool, name).contiguous() for name in _TENSOR_NAMES}
    fields = {name: json.dumps(value) for name, value in vars(pool).items() if name not in _TENSOR_NAMES}
    directory.mkdir(parents=True, exist_ok=True)
    save_file(tensors, directory / f"{pool.dataset}-{pool.backbone}.safetensors", metadata=fields)


def load_pools(directory: Path, device: torch.device) -> list[Pool]:
    """Read all pools in `directory`."""
    pools = []
    for path in sorted(directory.glob("*.safetensors")):
        with safe_open(path, framework="pt") as file:
            fields = {name: json.loads(value) for name, value in file.metadata().items()}
            pools.append(Pool(**fields, **{name: file.get_tensor(name).to(device) for name in _TENSOR_NAMES}))
    if not pools:
        raise SystemExit(f"{directory} has no pools. Run embed.py first.")
    return pools
