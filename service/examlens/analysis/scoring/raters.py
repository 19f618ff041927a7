"""Applies a calibration's severities to proficiency and to points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from examlens.analysis.calibration.documents import build_scoring_parameters
from examlens.analysis.data.ratings import SectionRatings
from examlens.analysis.data.scores import TOPIC, Scores
from examlens.exams.categories import Categories
from examlens.exams.ratings import ADJUSTED_POINTS_DENOMINATOR, RatingTable
from examlens.exams.scheme import KeyedItem, Points
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid
from examlens.psychometrics.raters.adjustment import compute_adjusted_credits, interpolate_credits
from examlens.psychometrics.raters.model import PROFICIENCY, RaterEffects, RatingLoad
from examlens.psychometrics.raters.scoring import FacetEap, RatedResponses
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.raters import RaterCalibration


@dataclass(frozen=True)
class PointAdjustments:
    """One entry per script: its adjusted points less the points of its mean rating."""

    examinees: Integers
    items: Integers
    hundredths: Floats

    def add_to(
        self, scores: Floats, denominator: int, item_indices: Sequence[int] | None = None
    ) -> Floats:
        """Add in units of 1/`denominator`, so that equal totals are equal floats."""
        weights = self.hundredths * (item_indices is None or np.isin(self.items, item_indices))
        sums = np.bincount(self.examinees, weights, len(scores))
        units = np.rint(scores * denominator) + sums * (denominator // ADJUSTED_POINTS_DENOMINATOR)
        return np.asarray(units / denominator + 0.0)

    def add_to_totals(
        self, totals: Scores, denominator: int, topics: Mapping[str, list[int]]
    ) -> Scores:
        """`items` must be indices into the exam's items, as those of `topics` are."""
        adjusted = {"score": self.add_to(totals["score"], denominator)}
        for name, item_indices in topics.items():
            adjusted[TOPIC + name] = self.add_to(totals[TOPIC + name], denominator, item_indices)
        return totals | adjusted

    def renumber_items(self, item_indices: Sequence[int]) -> PointAdjustments:
        return replace(self, items=np.array(item_indices, dtype=np.intp)[self.items])


class RaterScorer:
    def __init__(
        self, calibration: SectionCalibration, items: Sequence[KeyedItem], points: Points
    ) -> None:
        """`items` are in the row order of the ratings that will be scored."""
        self._calibration, self._items, self._points = calibration, items, points
        self._raters = calibration.raters or RaterCalibration()
        item_ids = set(self._raters.item_ids)
        self._rows = [row for row, item in enumerate(items) if item.item_id in item_ids]
        self.adjusts_points = self._raters.points == "adjusted"  # unless a job's settings differ

    def complete_ratings(self, ratings: SectionRatings | None) -> SectionRatings | None:
        """Add the items that were calibrated with raters, whose marks count as single ratings."""
        if not (rows := sorted({*self._rows, *(ratings.rows if ratings else ())})):
            return None
        return SectionRatings(ratings.table if ratings else RatingTable.from_rows([]), rows)

    def build_effects(self, table: RatingTable) -> RaterEffects:
        """A rater whom the calibration lacks has severity 0."""
        parameters = map(self._raters.raters.get, table.rater_ids)
        severities = [(rater and rater.applied_severity) or 0.0 for rater in parameters]
        script_sd, subset_sd = self._raters.script_sd or 0.0, self._raters.subset_sd or 0.0
        return RaterEffects(np.array(severities, dtype=float), script_sd, subset_sd)

    def build_estimator(
        self,
        parameters: Parameters,
        grids: list[Grid],
        ratings: SectionRatings,
        responses: CodeMatrix,
    ) -> FacetEap:
        rated_mask = np.zeros_like(parameters.active_mask)
        rated_mask[PROFICIENCY, ratings.rows] = True
        encoded = ratings.encode(self._items, self.get_categories(), responses)
        return FacetEap(
            parameters,
            grids,
            RatedResponses(encoded, self.build_effects(ratings.table)),
            rated=parameters.select_nodes(rated_mask),
            load=RatingLoad(self._raters.ratings_per_script, self._raters.scripts_per_examinee),
        )

    def get_categories(self) -> list[Categories | None]:
        categories = {item.item_id: item.get_categories() for item in self._calibration.items}
        return [categories.get(item.item_id) for item in self._items]

    def compute_adjustments(self, ratings: SectionRatings) -> PointAdjustments:
        """Adjustments are truncated toward 0, which keeps the points within the item's range."""
        item_ids, scores = [item.item_id for item in self._items], ratings.table.ratings
        parameters = build_scoring_parameters(self._calibration, item_ids, "eap")
        effects, credits = self.build_effects(ratings.table), ratings.compute_credits(self._items)
        shifts, all_categories = np.zeros(len(scores)), self.get_categories()
        for row in ratings.rows:
            categories, is_item = all_categories[row], scores.items == row
            if not (categories and is_item.any()):
                continue
            raters, table_rows = np.unique(scores.raters[is_item], return_inverse=True)
            category_credits = np.array(categories.means)
            table = compute_adjusted_credits(
                parameters, effects.script_sd, row, effects.severities[raters], category_credits
            )
            adjusted = interpolate_credits(credits[is_item], table_rows, category_credits, table)
            full_points, _, _ = self._items[row].get_points(self._points)
            shifts[is_item] = (adjusted - credits[is_item]) * full_points
        hundredths = np.trunc(scores.average_by_script(shifts) * ADJUSTED_POINTS_DENOMINATOR)
        return PointAdjustments(scores.script_examinees, scores.script_items, hundredths)
