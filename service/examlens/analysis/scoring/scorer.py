"""Computes a section's trait scores from its calibration, for jobs and for live scoring."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from examlens.analysis.calibration.documents import build_scoring_parameters, resolve_grids
from examlens.analysis.data.attributes import assign_groups
from examlens.analysis.data.ratings import SectionRatings, drop_rated_nodes
from examlens.analysis.data.scores import (
    LOW_PRECISION_DECIMALS,
    PROBABILITY_ABOVE_PREFIX,
    Scores,
    get_cut_column,
)
from examlens.analysis.scoring.raters import RaterScorer
from examlens.exams.categories import Categories
from examlens.exams.marking import Marking
from examlens.exams.marks import infer_fraction
from examlens.exams.scheme import KeyedItem, Points
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.diagnostics.person_fit import compute_person_fit
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, CORRECT, HIGHEST_RESPONSE, WRONG
from examlens.psychometrics.scoring.eap import Eap
from examlens.psychometrics.scoring.eap_sum import EapSum
from examlens.psychometrics.scoring.estimator import (
    DECIMALS,
    Estimator,
    PerTraitEstimator,
    drop_negative_slopes,
)
from examlens.psychometrics.scoring.formula_score import FormulaScoreEap, PointsModel
from examlens.psychometrics.scoring.wle import Wle
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.job_settings import EstimatorName
from examlens.schemas.scales import Scale

_PERSON_FIT_DECIMALS = 3


class RawScores(NamedTuple):
    """Each examinee's points. An array is empty if no estimator in use needs it."""

    modeled: Floats  # on the items with a proficiency node
    total: Floats  # on all scored items


def build_response_points(
    item_points: Sequence[Sequence[float]], item_categories: Sequence[Categories | None]
) -> Floats:
    """Build the (items, responses) table from each item's points for correct, wrong and blank."""
    table = np.zeros((len(item_points), HIGHEST_RESPONSE + 1))
    for row, values, categories in zip(table, item_points, item_categories, strict=True):
        correct, wrong, row[BLANK] = values
        credits = categories.means if categories else (0, 1)
        row[WRONG : WRONG + len(credits)] = [
            credit * correct if credit else wrong for credit in credits
        ]
    return table


class SectionScorer:
    def __init__(
        self,
        calibration: SectionCalibration,
        items: Sequence[KeyedItem],
        points: Points,
        name: EstimatorName,
    ) -> None:
        """`items` are the scored items, in the row order of the response data."""
        self.calibration, self.name = calibration, name
        categories_by_id = {item.item_id: item.get_categories() for item in calibration.items}
        self.categories = [categories_by_id.get(item.item_id) for item in items]
        parameters = build_scoring_parameters(calibration, [item.item_id for item in items], name)
        self._modeled_mask = parameters.active_mask[-1]
        self._item_ids = [item.item_id for item in items]
        item_points = [item.get_points(points) for item in items]
        # An unmodeled item has 0 points in this table.
        self.points: Floats = (
            build_response_points(item_points, self.categories) * self._modeled_mask[:, None]
        )
        # As in the rule-based score, a value such as -0.3333 counts as the fraction that it rounds.
        exact_points = {
            values: [float(infer_fraction(value)) for value in values]
            for values in set(item_points)
        }
        self._all_points = build_response_points(
            [exact_points[values] for values in item_points], self.categories
        )
        self.raters = RaterScorer(calibration, items, points)
        self._grids = grids = resolve_grids(calibration, name)
        if name == "eap_joint":
            self.estimator: Estimator = Eap(parameters, grids)
            return
        # A raw score includes items with negative slopes.
        parameters = parameters if name == "eap_sum" else drop_negative_slopes(parameters)
        estimators: list[Estimator] = [
            Eap(parameters.select_trait(trait), [grid]) for trait, grid in enumerate(grids)
        ]
        if name == "wle":
            estimators[-1] = Wle(parameters.select_trait(-1))
        elif name == "eap_sum":
            estimators[-1] = EapSum(parameters, grids[-1], self.points)
        self._trait_estimators = estimators
        self.estimator = PerTraitEstimator(parameters, estimators)

    def _build_rated_estimator(self, ratings: SectionRatings, responses: CodeMatrix) -> Estimator:
        parameters, grids = self.estimator.parameters, self._grids
        if self.name == "eap_joint":
            return self.raters.build_estimator(parameters, grids, ratings, responses)
        proficiency = self.raters.build_estimator(
            parameters.select_trait(-1), grids[-1:], ratings, responses
        )
        return PerTraitEstimator(parameters, [*self._trait_estimators[:-1], proficiency])

    @cached_property
    def points_model(self) -> PointsModel:
        items_by_id = {item.item_id: item for item in self.calibration.items}
        items = [items_by_id[item_id] for item_id in self._item_ids]
        return PointsModel(
            build_scoring_parameters(self.calibration, self._item_ids, "eap_sum"),
            self._all_points,
            blank_rates=np.array([item.blank_rate or 0.0 for item in items]),
            correct_rates=np.array([item.correct_rate or 0.0 for item in items]),
        )

    @cached_property
    def _score_basis(self) -> FormulaScoreEap:
        """The estimator behind a scale with the basis `score`."""
        return FormulaScoreEap(self.points_model, resolve_grids(self.calibration, "eap_sum")[-1])

    @cached_property
    def _eap_sum(self) -> EapSum:
        parameters = build_scoring_parameters(self.calibration, self._item_ids, self.name)
        return EapSum(parameters, resolve_grids(self.calibration, self.name)[-1], self.points)

    @cached_property
    def _wle(self) -> Wle:
        return Wle(self.estimator.parameters.select_trait(-1))

    def get_group_indices(self, names: Sequence[str | None]) -> Integers:
        return assign_groups(names, list(self.calibration.groups))

    @property
    def group_attribute(self) -> str | None:
        """Only `eap_joint` takes an examinee's group as the prior."""
        return self.calibration.group_attribute if self.name == "eap_joint" else None

    def compute_raw_scores(
        self, marking: Marking, marks: CodeMatrix, scale: Scale | None
    ) -> RawScores:
        modeled = total = np.zeros(0)
        if self.name == "eap_sum":
            modeled_units = marking.units * self._modeled_mask[:, None]
            modeled = marks.sum_by_examinee(modeled_units) / marking.denominator
        if scale and scale.basis == "score":
            total = marking.sum_score_units(marks) / marking.denominator
        return RawScores(modeled, total)

    def adjust_points(
        self, ratings: SectionRatings, scores: Floats, raw_scores: RawScores, denominator: int
    ) -> tuple[Floats, RawScores]:
        """Add the adjustments for severity to the section's `scores` and to `raw_scores`."""
        adjustments = self.raters.compute_adjustments(ratings)
        if len(raw_scores.total):
            raw_scores = raw_scores._replace(
                total=adjustments.add_to(raw_scores.total, denominator)
            )
        return adjustments.add_to(scores, denominator), raw_scores

    def compute_scores(
        self,
        response_data: ResponseData,
        raw_scores: RawScores,
        scale: Scale | None,
        cut_scores: Sequence[float],
        ratings: SectionRatings | None = None,
    ) -> Scores:
        estimator = self.estimator
        if ratings := self.raters.complete_ratings(ratings):
            estimator = self._build_rated_estimator(ratings, response_data.codes)
        cuts = [scale.to_proficiency(cut) for cut in cut_scores] if scale else cut_scores
        if scale and scale.basis == "score":
            traits = estimator.compute_scores(response_data, raw_scores.modeled, ())
            reported = self._score_basis.compute_scores(response_data, raw_scores.total, cuts)
        else:
            traits = reported = estimator.compute_scores(response_data, raw_scores.modeled, cuts)
        scores = Scores()
        for trait, name in enumerate(self.estimator.parameters.model.traits):
            scores[name], scores[f"{name}_se"] = traits.mean[trait], traits.sd[trait]
        if scale:
            scores["scale_score"] = scale.to_scale_scores(reported.mean[-1])
            scores["scale_score_se"] = (scale.slope * reported.sd[-1]).round(DECIMALS)
        unrated = drop_rated_nodes(self.estimator.parameters, ratings)
        lz = compute_person_fit(unrated, response_data, scores["proficiency"])
        scores["person_fit"] = lz.round(_PERSON_FIT_DECIMALS)
        for cut_index, probabilities in enumerate(reported.above):
            scores[f"{PROBABILITY_ABOVE_PREFIX}{cut_index}"] = probabilities.round(
                LOW_PRECISION_DECIMALS
            )
        return scores

    def compute_score_range(self, scale: Scale | None) -> Floats:
        """Compute the reported scores of an all-wrong and an all-correct response pattern."""
        highest_responses = [
            WRONG + len(categories.minimums) if categories else CORRECT
            for categories in self.categories
        ]
        cells = DenseCodeMatrix(
            np.column_stack([np.full(len(highest_responses), WRONG), highest_responses]).astype(
                np.uint8
            )
        )
        raw_scores = RawScores(*map(cells.sum_by_examinee, (self.points, self._all_points)))
        scores = self.compute_scores(ResponseData.from_responses(cells), raw_scores, scale, ())
        return scores[get_cut_column(has_scale=bool(scale))]

    def tabulate_score_basis(self, item_indices: Sequence[int], raw_scores: Floats) -> Floats:
        """Return rows of estimates and standard errors at `raw_scores`, under the basis `score`."""
        return _interpolate_table(
            raw_scores, *self._score_basis.build_table(tuple(item_indices), ())
        )

    def tabulate_proficiency(
        self, item_indices: Sequence[int], raw_scores: Floats, unmodeled_points: float | None = None
    ) -> Floats:
        """Return rows of this estimator's proficiency and standard error at a form's `raw_scores`.

        `unmodeled_points` is the mean that the items without a proficiency node contribute. The
        default is the calibration's expectation.
        """
        indices, points = list(item_indices), self._all_points
        if self.name == "eap" and (points[:, BLANK] != points[:, WRONG]).any():
            return self.tabulate_score_basis(indices, raw_scores)
        if unmodeled_points is None:
            unmodeled_points = float(self.points_model.compute_unmodeled_means()[indices].sum())
        if self.name == "wle":
            model = replace(self.points_model, points=points * self._modeled_mask[:, None])
            scores, table = self._wle.tabulate_raw_scores(model, indices)
        else:
            scores, table = self._eap_sum.build_table(tuple(indices), ())
        return _interpolate_table(raw_scores - unmodeled_points, scores, table)


def _interpolate_table(raw_scores: Floats, table_scores: Floats, table: Floats) -> Floats:
    return np.array([np.interp(raw_scores, table_scores, row) for row in table]).round(DECIMALS)
