"""The stored form of a trained model, and the method that evaluates its heads."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self, override

import safetensors.torch
import torch
from torch import Tensor

from ltta.encoders.backbones import BackboneSpec
from ltta.errors import UserError
from ltta.gla.classifiers import LinearHead
from ltta.methods.base import Batch, Method, Task
from ltta.utils.file_io import atomic_write
from ltta.utils.formats import Payload, StoredFormat
from ltta.utils.serialization import load_state, save_state

MODEL_FILE = "model.pt"
ENCODER_FILE = "encoder.safetensors"
_MODEL_FORMAT = StoredFormat(version=1, kind="trained model")


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """A fine-tuned classifier with the zero-shot heads that GLA combines it with.

    Attributes:
        backbone: The name of the backbone.
        weights_sha256: The hash of the backbone's weights before tuning.
        class_names: The classes, in the order of the heads' rows.
        input_fingerprint: Identifies the images, prompts and weights that the model was trained from.
        tunes_encoder: Whether `fine_tuned_head` takes the embeddings of the encoder in `ENCODER_FILE`.
        fine_tuned_head: The fine-tuned classifier f_ft.
        training_bias: The part of the training log prior π_s that remains in f_ft, shape (C,).
        temperature: The temperature of f_ft − π_s.
        zero_shot_head: The zero-shot classifier f_zs.
        debiased_zero_shot_head: f_zs / T − π_p, with its temperature T and the pre-training log prior π_p.
        losses: The mean training loss of each epoch.
    """

    backbone: str
    weights_sha256: str
    class_names: list[str]
    input_fingerprint: str
    tunes_encoder: bool
    fine_tuned_head: LinearHead
    training_bias: Tensor
    temperature: float
    zero_shot_head: LinearHead
    debiased_zero_shot_head: LinearHead
    losses: list[float]

    def get_heads(self, name: str) -> tuple[LinearHead | None, LinearHead]:
        """Return the heads whose logits are summed in a result row.

        Args:
            name: "gla", "ensemble" or "wise_ft". Any other name selects the fine-tuned model alone.

        Returns:
            The head on the backbone's embeddings, if any, and the head on the tuned encoder's embeddings.
        """
        if name == "gla":
            debiased_head = self.fine_tuned_head.add_bias(-self.training_bias).scale(1 / self.temperature)
            return self.debiased_zero_shot_head, debiased_head
        if name == "ensemble":
            return self.zero_shot_head.scale(0.5), self.fine_tuned_head.scale(0.5)
        if name == "wise_ft":
            return None, self.fine_tuned_head.add(self.zero_shot_head).scale(0.5)
        return None, self.fine_tuned_head

    def to_dict(self) -> Payload:
        """Return the payload of `MODEL_FILE`."""
        return {
            "backbone": self.backbone,
            "weights_sha256": self.weights_sha256,
            "classes": self.class_names,
            "inputs": self.input_fingerprint,
            "tunes_encoder": self.tunes_encoder,
            "fine_tuned": _serialize_head(self.fine_tuned_head),
            "training_bias": self.training_bias,
            "temperature": self.temperature,
            "zero_shot": _serialize_head(self.zero_shot_head),
            "debiased_zero_shot": _serialize_head(self.debiased_zero_shot_head),
            "losses": self.losses,
        }

    @classmethod
    def from_dict(cls, payload: Payload) -> Self:
        """Build a model from the payload of `MODEL_FILE`."""
        return cls(
            backbone=payload["backbone"],
            weights_sha256=payload["weights_sha256"],
            class_names=payload["classes"],
            input_fingerprint=payload["inputs"],
            tunes_encoder=payload["tunes_encoder"],
            fine_tuned_head=_deserialize_head(payload["fine_tuned"]),
            training_bias=payload["training_bias"],
            temperature=payload["temperature"],
            zero_shot_head=_deserialize_head(payload["zero_shot"]),
            debiased_zero_shot_head=_deserialize_head(payload["debiased_zero_shot"]),
            losses=payload["losses"],
        )

    def save(self, directory: Path) -> None:
        """Write `MODEL_FILE` in `directory`. The tuned encoder is saved separately, by `save_encoder`."""
        save_state(directory / MODEL_FILE, _MODEL_FORMAT, self.to_dict())


def load_trained_model(directory: Path) -> TrainedModel:
    """Load the model in one of the directories under a GLA run's `models/`.

    Raises:
        UserError: If `MODEL_FILE` is missing, corrupt or from a later release.
    """
    path = directory / MODEL_FILE
    if not path.is_file():
        raise UserError(f"There is no {MODEL_FILE} in {directory}. Give one of the directories in a GLA run's models/.")
    return TrainedModel.from_dict(load_state(path, _MODEL_FORMAT))


def save_encoder(
    backbone: BackboneSpec, visual_state_dict: Mapping[str, Tensor], path: Path, interpolation_weight: float = 1
) -> None:
    """Save the backbone with a tuned image tower, as open_clip weights in safetensors format.

    Args:
        backbone: Supplies the pretrained weights.
        visual_state_dict: The state dict of the tuned image tower.
        path: The file to write.
        interpolation_weight: Interpolates the image tower between its pretrained (0) and tuned (1) weights.
    """
    state_dict = backbone.load_model().state_dict()
    for visual_key, tuned_tensor in visual_state_dict.items():
        if tuned_tensor.is_floating_point():
            key = f"visual.{visual_key}"
            state_dict[key] = state_dict[key].lerp(tuned_tensor.cpu(), interpolation_weight)
    content = safetensors.torch.save({key: tensor.contiguous() for key, tensor in state_dict.items()})
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


class FrozenClassifier(Method):
    """A method that sums the logits of trained heads, and does not adapt.

    Args:
        task: The classification task.
        backbone_head: Applied to the backbone's embeddings.
        tuned_head: Applied to the embeddings of the auxiliary encoder, which is the tuned encoder. Without an
            auxiliary encoder, it is applied to the backbone's.
    """

    batch_size = 256
    learns = False

    def __init__(self, task: Task, backbone_head: LinearHead | None, tuned_head: LinearHead | None) -> None:
        super().__init__(task)
        self.backbone_head = backbone_head
        self.tuned_head = tuned_head

    @override
    def predict(self, batch: Batch) -> Tensor:
        backbone_embeddings = batch.views[:, 0]
        tuned_embeddings = backbone_embeddings if batch.partner is None else batch.partner
        head_logits = []
        if self.backbone_head is not None:
            head_logits.append(self.backbone_head(backbone_embeddings))
        if self.tuned_head is not None:
            head_logits.append(self.tuned_head(tuned_embeddings))
        return torch.stack(head_logits).sum(0)


def _serialize_head(head: LinearHead) -> list[Tensor]:
    return [head.weight, head.bias]


def _deserialize_head(tensors: list[Tensor]) -> LinearHead:
    weight, bias = tensors
    return LinearHead(weight=weight, bias=bias)
