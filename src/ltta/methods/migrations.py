"""Migration of method state dicts that earlier releases wrote."""

from collections.abc import Mapping
from copy import copy

from torch import nn

from ltta.methods.adapt import ADAPT
from ltta.methods.auto.markov_filter import MarkovLabelFilter
from ltta.methods.auto.method import Auto
from ltta.methods.auto.state import migrate_extra_state_v1
from ltta.methods.base import Method
from ltta.methods.clipartt import CLIPArTT
from ltta.methods.components.gaussian import GaussianDiscriminant, RunningScatterMatrix
from ltta.methods.components.norm_tuning import BatchRenorm2d, NormParameters
from ltta.methods.components.optimizers import SGD, AdamW
from ltta.methods.delta import DELTA
from ltta.methods.dlae import DLAE
from ltta.methods.dota import DOTA
from ltta.methods.dpe import DPE
from ltta.methods.ltta.method import LTTA
from ltta.methods.ltta.prototypes import EntropyThreshold
from ltta.methods.sar import SAR
from ltta.methods.scap import SCAP
from ltta.methods.tda import TDA, KeyValueCache
from ltta.methods.tpt import PromptTuning
from ltta.methods.watt import WATT
from ltta.utils.formats import Payload

# For each class, maps the version-1 names of its own buffers and submodules to their version-2 names.
_V1_RENAMES: Mapping[type[nn.Module], Mapping[str, str]] = {
    Method: {"text": "text_embeddings", "bias": "prior_logit_bias"},
    # Components
    AdamW: {"mean": "exp_avg", "variance": "exp_avg_sq", "steps": "step_count"},
    BatchRenorm2d: {"mean": "running_mean", "deviation": "running_std"},
    EntropyThreshold: {"levels": "thresholds"},
    GaussianDiscriminant: {"weights": "weight", "offsets": "bias"},
    KeyValueCache: {"rows": "row_by_slot", "used": "row_count"},
    MarkovLabelFilter: {"belief": "posterior", "shares": "label_counts", "tallies": "repeat_statistics"},
    NormParameters: {"start": "initial_values", "renormalisations": "renorm_layers"},
    RunningScatterMatrix: {"products": "outer_product_sum", "total": "vector_sum"},
    SGD: {"velocity": "momentum_buffer"},
    # Methods
    ADAPT: {"last_admitted": "last_inserted_embedding"},
    Auto: {"runs": "markov_filter"},
    CLIPArTT: {"optimiser": "optimizer"},
    DELTA: {"optimiser": "optimizer"},
    DLAE: {
        "counts": "label_counts",
        "confidences": "mean_confidences",
        "stamps": "timestamps",
        "weights": "logit_weights",
    },
    DOTA: {"masses": "soft_counts"},
    DPE: {
        "evolved": "text_prototypes",
        "evolutions": "text_update_count",
        "visual": "visual_prototypes",
        "stepped_text": "stepped_text_prototypes",
    },
    LTTA: {
        "masses": "prototype_weights",
        "signs": "bank_signs",
        "start": "initial_hyper_classes",
        "recent_losses": "loss_ema",
        "optimiser": "optimizer",
    },
    PromptTuning: {"optimiser": "optimizer"},
    SAR: {"recent_loss": "loss_ema", "optimiser": "optimizer"},
    SCAP: {
        "other_templates": "untuned_text_embeddings",
        "words": "context",
        "word_memory": "context_memory",
        "retained": "retained_prefixes",
        "retentions": "clique_counts",
        "word_optimiser": "context_optimizer",
        "prefix_optimiser": "prefix_optimizer",
    },
    TDA: {"positive": "positive_cache", "negative": "negative_cache"},
    WATT: {"optimiser": "optimizer"},
}


def migrate_state_dict_v1(method: Method, state_dict: Payload) -> Payload:
    """Convert a version-1 state dict of `method` to version 2, without modifying the argument.

    The renames apply to every submodule by its class and base classes. A third-party method that subclasses or
    contains this package's modules therefore migrates too, and the keys of its own buffers do not change.
    """
    # Unlike `dict()`, `copy` keeps the `_metadata` attribute, in which torch records the versions of its modules.
    migrated = copy(state_dict)
    # Parents come before their children, so each module's path is already up to date when it is visited.
    for module_path, module in method.named_modules(remove_duplicate=False):
        prefix = f"{module_path}." if module_path else ""
        _rename_keys(migrated, prefix, _collect_v1_renames(type(module)))
        if isinstance(module, Auto):
            extra_state_key = f"{prefix}_extra_state"
            migrated[extra_state_key] = migrate_extra_state_v1(migrated[extra_state_key])
    return migrated


def _collect_v1_renames(module_class: type[nn.Module]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for base_class in reversed(module_class.__mro__):
        renames.update(_V1_RENAMES.get(base_class, {}))
    return renames


def _rename_keys(state_dict: Payload, prefix: str, renames: Mapping[str, str]) -> None:
    """Apply `renames`, in place, to the path component that follows `prefix` in each key."""
    renamed_entries = {}
    for key in list(state_dict):
        if not key.startswith(prefix):
            continue
        name, separator, suffix = key.removeprefix(prefix).partition(".")
        if name in renames:
            renamed_entries[prefix + renames[name] + separator + suffix] = state_dict.pop(key)
    state_dict.update(renamed_entries)
