"""The method, backbone, prompt and thresholds of a labeller whose caller does not choose them."""

from ltta.errors import UserError
lazy from ltta.data.dataset import DEFAULT_TEMPLATE

DEFAULT_METHOD = "auto"
# A label with a lower confidence is marked as unsure.
DEFAULT_UNSURE_THRESHOLD = 0.7
DEFAULT_BACKBONE = "siglip2_b16"
# The default of experiments. It also applies to a weights file, which does not name its backbone, and to the methods
# that tune an encoder, most of which need CLIP's architecture.
CLIP_BACKBONE = "vit_b16"
# An image is labelled `NONE_LABEL` if its probability of belonging to no listed class exceeds this.
REJECTION_THRESHOLD = 0.5
_DEFAULT_BACKBONE_EMBED_DIM = 768


def get_default_templates(backbone_name: str) -> list[str]:
    """Return the prompt templates for a backbone. docs/label.md has the measurements for `DEFAULT_BACKBONE`."""
    return [DEFAULT_TEMPLATE, "{}"] if backbone_name == DEFAULT_BACKBONE else [DEFAULT_TEMPLATE]


def check_default_backbone_embed_dim(embed_dim: int) -> None:
    """Raise `UserError` if embeddings of dimension `embed_dim` cannot be those of `DEFAULT_BACKBONE`."""
    if embed_dim != _DEFAULT_BACKBONE_EMBED_DIM:
        raise UserError(
            f"The embeddings have {embed_dim} dimensions, but those of the default backbone, {DEFAULT_BACKBONE}, have "
            f"{_DEFAULT_BACKBONE_EMBED_DIM}. Pass the model that computed them to Labeller, such as "
            f'backbone="{CLIP_BACKBONE}" for CLIP ViT-B/16.'
        )
