"""A backbone's pre-training label prior, as GLA estimates it, and its JSON file format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveFloat
from pydantic_core import to_json

from ltta.data.class_names import find_class_indices
from ltta.errors import UserError
from ltta.utils.file_io import write_text_atomic
from ltta.utils.formats import Payload, StoredFormat

PRIOR_FORMAT = StoredFormat(version=1, kind="prior")


class LabelPrior(BaseModel):
    """The estimated label bias of a zero-shot classifier. It can be applied with any backbone and method.

    Attributes:
        backbone: The name of the backbone that the prior was estimated with.
        temperature: The temperature that calibrates the backbone's zero-shot logits.
        class_names: The classes that the prior covers.
        log_prior: The log-probability of each class in `class_names`.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    backbone: str
    temperature: PositiveFloat
    class_names: list[str]
    log_prior: list[float]

    def compute_logit_bias(self, class_names: Sequence[str]) -> list[float]:
        """Return the bias that removes the prior from the zero-shot logits of `class_names`.

        The bias has zero mean, because some methods multiply logits and so are sensitive to a constant offset.

        Raises:
            UserError: If the prior does not cover one of the classes.
        """
        indices = find_class_indices(class_names, self.class_names, source_name="The prior")
        log_probabilities = [self.log_prior[index] for index in indices]
        mean = sum(log_probabilities) / len(log_probabilities)
        return [self.temperature * (mean - log_probability) for log_probability in log_probabilities]

    def to_dict(self) -> Payload:
        """Serialize to the keys of the file format."""
        return {
            "backbone": self.backbone,
            "temperature": self.temperature,
            "classes": self.class_names,
            "log_prior": self.log_prior,
        }

    @classmethod
    def from_dict(cls, payload: Payload) -> Self:
        """Invert `to_dict`.

        Raises:
            KeyError: If a key is missing.
            ValueError: If a value is invalid, or `log_prior` does not have one value per class.
        """
        prior = cls(
            backbone=payload["backbone"],
            temperature=payload["temperature"],
            class_names=payload["classes"],
            log_prior=payload["log_prior"],
        )
        if len(prior.log_prior) != len(prior.class_names):
            raise ValueError(f"log_prior has {len(prior.log_prior)} values for {len(prior.class_names)} classes")
        return prior

    def save(self, path: Path) -> None:
        """Write the prior to a JSON file atomically."""
        content = PRIOR_FORMAT.add_header(self.to_dict())
        write_text_atomic(path, to_json(content, indent=1).decode())


def load_prior(path: Path) -> LabelPrior:
    """Read a file in the format of `LabelPrior.save`.

    Raises:
        UserError: If the file is missing, corrupt, not a prior, or from a later release.
    """
    if not path.is_file():
        raise UserError(f"There is no prior file {path}. Check the path; +exp=gla_zero_shot writes one.")
    try:
        # The key "kind" is optional in this format.
        content = {"kind": PRIOR_FORMAT.kind} | json.loads(path.read_bytes())
        return LabelPrior.from_dict(PRIOR_FORMAT.migrate(content, source=path))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is corrupt, or is not a prior. Use a prior file from a GLA experiment.") from error
