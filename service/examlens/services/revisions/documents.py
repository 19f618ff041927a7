"""The request for a revision, and the responses that describe one."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from examlens.analysis.revisions.adjustments import AdjustmentPolicy
from examlens.analysis.revisions.impact import (
    Change,
    Impact,
)
from examlens.core.documents import Document, Name, Reason
from examlens.exams.revisions.points import PointChange
from examlens.exams.revisions.ratings import RatingChange
from examlens.exams.revisions.sheets import SheetChange
from examlens.exams.scheme import Item
from examlens.schemas.scales import CutScores
from examlens.storage.repositories.revisions import (
    Revision,
)

__all__ = ["RevisedKey", "Revision", "RevisionReply", "RevisionRequest"]


class RevisionRequest(Document):
    """Changes to a dataset's latest revision: to its key, points, answer sheets or ratings."""

    reason: Reason
    """Why the dataset is being revised."""
    author: Name | None = None
    """Who decided on the revision. The default is the name of the API key."""
    changes: Annotated[list[Change], Field(max_length=5000)] = []
    """The changes to the key, one for each item that changes."""
    points: PointChange | None = None
    """The exam's new points for a correct answer, a wrong one or a blank."""
    sheets: Annotated[list[SheetChange], Field(max_length=5000)] = []
    """The answer sheets that are corrected or come late, one for each examinee."""
    ratings: Annotated[list[RatingChange], Field(max_length=5000)] = []
    """The ratings that are added, corrected or removed."""
    adjustments: AdjustmentPolicy | None = None
    """Whether a `score_adjustment` already includes the points that this revision changes.
    `offset` reduces it by those points, and `keep` counts both. It is required only if the two
    give different scores."""
    cut_scores: CutScores = []
    """Cut scores on the exam's rule-based score. The response lists who crosses each of them."""
    job_id: Name | None = None
    """The job whose grades and pass rule are used to show whose result changes. The default is the
    published job or, without a publication, the latest job that has either."""
    expected_revision: Annotated[int, Field(ge=1, le=10**6)] | None = None
    """The revision that the changes are based on. If the dataset's latest revision differs, the
    request fails with 409."""

    @model_validator(mode="after")
    def _require_changes(self) -> Self:
        if not (self.changes or self.points or self.sheets or self.ratings):
            raise ValueError("give `changes`, `points`, `sheets` or `ratings`")
        return self


class RevisionReply(Revision):
    """A new revision, or in a dry run, the one that would be made. If the request changes
    nothing, `revision` is the latest existing one, and `changes` and `sheets` are empty."""

    impact: Impact
    """What the revision does to the examinees' rule-based scores and results."""

    @property
    def has_changes(self) -> bool:
        return bool(self.changes or self.points or self.sheets)


class RevisedKey(Revision):
    """A revision, with the whole key as it stands after that revision."""

    items: list[Item]
    """The exam's items, with their keys in this revision."""
