"""The base class of all request and response documents."""

import math
from typing import Annotated, SupportsFloat

from pydantic import BaseModel, ConfigDict, StringConstraints

MAX_NAME_LENGTH = 200
MAX_REASON_LENGTH = 2000
NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot store one
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH, pattern=NO_NUL
    ),
]


Reason = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=MAX_REASON_LENGTH, pattern=NO_NUL
    ),
]


class Document(BaseModel):
    """Immutable, and rejects NaN and unknown fields. Field docstrings go into OpenAPI."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


def load_documents_lazily() -> None:
    """Defer building documents. Call it before importing any, in a process that serves no API.

    Such a process uses few documents, and needs no field docstrings, which Pydantic obtains by
    parsing the source again.
    """
    Document.model_config["use_attribute_docstrings"] = False
    Document.model_config["defer_build"] = True


def to_finite(value: SupportsFloat) -> float | None:
    """Convert `value` to a float, or to None if it is NaN or infinite."""
    number = float(value)
    return number if math.isfinite(number) else None
