"""Validation of ablations, which remove the `observe` or the `conclude` stage of a method."""

from collections.abc import Collection

from ltta.errors import UserError
from ltta.methods.base import Method
from ltta.settings.lightning import STAGES_BY_CALLBACK_NAME, Stage

_CALLBACK_NAMES = {stage: name for name, stage in STAGES_BY_CALLBACK_NAME.items()}
_STAGE_PURPOSES = {"observe": "prototypes or caches", "conclude": "a class prior"}


def check_ablation(method: Method | type[Method], removed_stages: Collection[Stage]) -> None:
    """Check that removing each stage removes what the ablation's name says, and nothing else.

    Args:
        method: A class, or an instance, whose options may rule out further stages.
        removed_stages: The stages that will not run.

    Raises:
        UserError: If a stage is not in `method.ablatable_stages`.
    """
    method_class = method if isinstance(method, type) else type(method)
    for stage in sorted(set(removed_stages) - method.ablatable_stages):
        if getattr(method_class, stage) is getattr(Method, stage):
            reason = f"it has no `{stage}` stage, so nothing would change"
        elif stage in method_class.ablatable_stages:
            reason = f"with these options, its predictions do not depend on its `{stage}` stage"
        else:
            reason = f"its `{stage}` stage is not just an update of {_STAGE_PURPOSES[stage]}"
        raise UserError(
            f"The ablation ~callbacks.{_CALLBACK_NAMES[stage]} does not apply to {method_class.__name__}: {reason}. "
            "Run this method without the ablation, or change one of its options instead."
        )
