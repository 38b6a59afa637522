"""Validation of the arguments of `evaluate`, with the types of the settings of the same names."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from ltta.errors import UserError
from ltta.settings.gla import Count
from ltta.settings.method import ViewCount
from ltta.settings.option_types import BackboneName
from ltta.settings.run import (
    ExpandedPath,
    GridAxis,
    HeadRanking,
    Imbalance,
    Order,
    PromptKind,
    RuntimeSettings,
    Seed,
    UnknownImages,
    ensure_list,
)
from ltta.settings.streams import HELD_OUT, check_order_files, list_additional_datasets


class EvaluationSettings(RuntimeSettings):
    """The plain-valued arguments of `evaluate`, which documents them."""

    classes: list[str] | None
    imbalances: GridAxis[Imbalance]
    seeds: GridAxis[Seed]
    heads: GridAxis[HeadRanking]
    orders: GridAxis[Order]
    unknowns: GridAxis[UnknownImages]
    max_images: Count | None
    views: ViewCount | None
    backbone: BackboneName
    weights: ExpandedPath | None
    prompts: PromptKind
    template: Annotated[list[Annotated[str, Field(pattern=r"\{\}")]], BeforeValidator(ensure_list)]
    data_root: ExpandedPath

    @model_validator(mode="after")
    def _check_stream_axes(self) -> Self:
        check_order_files(self.orders, self.heads)
        if dataset_ids := list_additional_datasets(domains=[], unknowns=self.unknowns):
            raise UserError(
                f"evaluate reads one dataset, so unknowns cannot take images from {dataset_ids[0]}. "
                f"Use {HELD_OUT}:SHARE, or ltta run."
            )
        return self
