"""The settings of the penalty analysis."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from examlens.core.documents import Document, Name
from examlens.exams.revisions.points import PointChange


class Scenario(Document):
    """The exam under other points. A scenario changes no stored result."""

    points: PointChange
    """The points that differ from the exam's."""
    blanks: Literal["kept", "answered"] = "kept"
    """`kept` rescores the sheets as they are, and gives exact figures. `answered` assumes that each
    blank on an item with a penalty is answered, and gives bounds."""


class PenaltySettings(Document):
    """Additions to the penalty analysis, which every section with a penalty gets by default."""

    attribute: Name | None = None
    """The examinee attribute that names the groups to compare. It may have up to 20 values."""
    reference: Name | None = None
    """The value of `attribute` that marks the reference group. The default is the largest group."""
    scenarios: Annotated[dict[Name, Scenario], Field(max_length=5)] = {}
    """The scenarios to evaluate, by the name to give each."""
    top_count: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """The number of top places, such as the seats on offer, in each ranking. The default is a tenth
    of the examinees in an average ranking."""
    choice_count: Annotated[int, Field(ge=2, le=1000)] | None = None
    """The number of choices of the items whose answers came already scored. Without it, the
    probability that a blind guess is correct is unknown, and the lower bounds take it to be 0."""

    @model_validator(mode="after")
    def _validate_reference(self) -> Self:
        if self.reference and not self.attribute:
            raise ValueError("`reference` needs `attribute`")
        return self
