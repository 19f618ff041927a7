"""The curves of a list of calibrated items, and their inverses."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from examlens.analysis.scoring.scorer import SectionScorer, build_response_points
from examlens.exams.scheme import Points
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.definitions import WRONG
from examlens.psychometrics.models.response_curves import integrate_other_trait
from examlens.schemas.calibration import CalibratedItem, SectionCalibration

MAX_ABS_Z = 8  # a cut lies within this many SD of the base population's mean
_GRID_POINT_COUNT = 161
_REFINEMENT_COUNT = 2  # each divides the spacing by 80, and the interpolation error by 6,400


@dataclass(frozen=True)
class ItemSelection:
    """Items of one section of a bank, all of which have `proficiency` parameters."""

    section_name: str
    section: SectionCalibration  # with only these items
    points: Points

    @property
    def items(self) -> list[CalibratedItem]:
        return self.section.items

    @cached_property
    def scorer(self) -> SectionScorer:
        return SectionScorer(self.section, self.items, self.points, self.section.estimator)

    def select(self, item_ids: Collection[str]) -> ItemSelection:
        items = [item for item in self.items if item.item_id in item_ids]
        return replace(self, section=self.section.model_copy(update={"items": items}))

    @cached_property
    def grid(self) -> Floats:
        population = self.section.base_population.proficiency
        z = np.linspace(-MAX_ABS_Z, MAX_ABS_Z, _GRID_POINT_COUNT)
        return population.mean + population.sd * z

    def compute_expected_credits(self, theta: Floats) -> Floats:
        """Compute the (items, theta) expected proportion of full marks, ignoring any penalty."""
        credits = build_response_points([(1, 0, 0)] * len(self.items), self.scorer.categories)
        return replace(self.scorer.points_model, points=credits).compute_expected_points(theta)

    def compute_step_probabilities(self, theta: Floats) -> Floats:
        """Compute the (steps, items, theta) probability of reaching each step from the first."""
        probabilities = integrate_other_trait(self.scorer.points_model.compute_probabilities(theta))
        return probabilities[:WRONG:-1].cumsum(axis=0)[::-1]


def find_crossing(theta: Floats, values: Floats, level: float) -> float:
    """Interpolate the last `theta` at which `values` rises to `level`; NaN if it never does."""
    crossings = np.flatnonzero((values[:-1] < level) & (values[1:] >= level))
    if not len(crossings):
        return np.nan
    bracket = slice(crossings[-1], crossings[-1] + 2)
    return float(np.interp(level, values[bracket], theta[bracket]))


def solve_curve(compute_curve: Callable[[Floats], Floats], theta: Floats, level: float) -> float:
    """As `find_crossing`, but refine the grid `theta` until the error is negligible."""
    root = find_crossing(theta, compute_curve(theta), level)
    for _ in range(_REFINEMENT_COUNT):
        if np.isnan(root):
            break
        spacing = theta[1] - theta[0]
        theta = np.linspace(root - spacing, root + spacing, _GRID_POINT_COUNT)
        root = find_crossing(theta, compute_curve(theta), level)
    return root
