"""Reporting scales."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from examlens.core.documents import Document
from examlens.core.errors import Fault, InputError
from examlens.psychometrics.data.arrays import Floats

ScaleValue = Annotated[float, Field(ge=-1e6, le=1e6)]
CutScores = Annotated[list[ScaleValue], Field(max_length=20)]
Basis = Literal["score", "proficiency"]
BasisOrigin = Literal["default", "explicit", "upgrade"]
MAX_CUT_Z = 4  # SDs from the prior's mean; 3 in 100,000 examinees lie beyond


class Scale(Document):
    """A reporting scale. A scale score is intercept + slope × an estimate of proficiency, rounded
    and then clipped to lie between the minimum and the maximum."""

    slope: Annotated[float, Field(ge=1e-3, le=1e5)]
    """The number of scale points for each unit of proficiency."""
    intercept: ScaleValue
    """The scale score at proficiency 0."""
    decimals: Annotated[int, Field(ge=0, le=6)] | None = None
    """The number of decimals to round to. By default, the score is not rounded."""
    rounding: Literal["half_up", "half_even", "down"] = "half_up"
    """How to round. `half_up` rounds halves away from zero, `half_even` rounds them to an even
    digit, and `down` drops the further decimals."""
    minimum: ScaleValue | None = None
    """The lowest scale score that is reported."""
    maximum: ScaleValue | None = None
    """The highest scale score that is reported."""
    basis: Basis | None = None
    """The estimate that the scale is applied to. `score` is the posterior mean given the rule-based
    score, so more points on one form never give a lower scale score. `proficiency` is the job's
    estimator, which guessing can raise. The default is `score` if a wrong answer earns less than a
    blank, and otherwise `proficiency`."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("minimum is above maximum")
        return self

    def apply_default_basis(self, basis: Basis) -> Scale:
        return self if self.basis else self.model_copy(update={"basis": basis})

    def to_scale_scores(self, proficiency: Floats) -> Floats:
        unit = 10.0 ** (6 if self.decimals is None else self.decimals)
        # Remove floating-point error first, so that a decimal half is an exact tie.
        scaled = ((self.intercept + self.slope * proficiency) * unit).round(7)
        if self.rounding == "half_even":
            rounded = np.rint(scaled)
        elif self.rounding == "half_up":
            rounded = np.trunc(scaled + np.copysign(0.5, scaled))
        else:
            rounded = np.trunc(scaled)
        scores: Floats = np.clip(rounded / unit, self.minimum, self.maximum) + 0.0  # no -0.0
        return scores

    def to_proficiency(self, cut: float) -> float:
        """Convert `cut` to proficiency: −inf at or below `minimum`, and +inf above `maximum`."""
        if self.minimum is not None and cut <= self.minimum:
            return -np.inf
        if self.maximum is not None and cut > self.maximum:
            return np.inf
        return (cut - self.intercept) / self.slope


def choose_default_basis(item_points: Iterable[tuple[float, float, float]]) -> Basis:
    """Choose the basis from each scored item's points for correct, wrong and blank."""
    return "score" if any(wrong < blank for _, wrong, blank in item_points) else "proficiency"


def choose_cut_scale(
    cut_scores: Sequence[float], default_basis: Basis, frozen_origin: BasisOrigin | None
) -> Scale | None:
    """Choose the scale of a section that states none.

    A cut on `proficiency` would cancel a penalty, so it applies to a scale in the same units that
    has the basis `score`. `frozen_origin` is the `basis_origin` of the calibration that scores the
    section, if any: one from before 0.3.0 applied its cuts to `proficiency`, and continues to.
    """
    if cut_scores and default_basis == "score" and frozen_origin != "upgrade":
        return Scale(slope=1, intercept=0, basis="score")
    return None


def check_cut_scores(
    cut_scores: Sequence[float], scale: Scale | None, mean: float = 0, sd: float = 1
) -> None:
    """Reject a cut beyond `MAX_CUT_Z` SDs, which was meant for another scale such as raw points."""
    low, high = mean - MAX_CUT_Z * sd, mean + MAX_CUT_Z * sd
    if scale:
        low, high = (scale.intercept + scale.slope * end for end in (low, high))
    for cut in cut_scores:
        if not low < cut < high:
            message = (
                f"cuts are on {'the reporting scale' if scale else 'proficiency'}, where scores "
                f"lie between {low:.6g} and {high:.6g}, so {cut:.10g} would pass "
                f"{'nobody' if cut >= high else 'everyone'}. Give the cut on that scale, or give "
                "the `scale` that it is on. A pass mark in points applies to `score`"
            )
            raise InputError(Fault(message=message, field="cut_scores", value=f"{cut:.10g}"))
