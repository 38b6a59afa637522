"""Constrained types for annotating a method's options. Any other type that pydantic validates works too."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ltta.settings.validators import validate_backbone

Count = Annotated[int, Field(ge=1, le=100_000, strict=True)]
Positive = Annotated[float, Field(gt=0, le=1e6, strict=True)]
NonNegative = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Fraction = Annotated[float, Field(gt=0, le=1, strict=True)]
BackboneName = Annotated[str, AfterValidator(validate_backbone)]
