"""Converts a standard, which is a proficiency, to the raw cut of a form.

Announced forms, assembled forms, jobs and live scoring all round with `round_up_to_scores`.
"""

from collections.abc import Sequence

import numpy as np

from examlens.analysis.scoring.conversion import list_item_points
from examlens.analysis.scoring.scorer import SectionScorer
from examlens.exams.marking import Marking
from examlens.exams.scheme import KeyedItem, Points
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import BLANK, NOT_PRESENTED, OUTCOMES
from examlens.psychometrics.models.raw_scores import list_possible_scores
from examlens.schemas.release_rules import StandardCut

RAW_CUT_DECIMALS = 9
_SCORE_TOLERANCE = 1e-6  # an expected score this close above a possible score is not rounded up
_MAX_SCORE_COUNT = 20_000


def round_up_to_scores(items: Sequence[KeyedItem], points: Points, scores: Floats) -> Floats:
    """Return the lowest possible score on `items` that is at least each of `scores`."""
    return _round_up([list_item_points(item, points) for item in items], scores)


def _round_up(item_points: Sequence[Floats], scores: Floats) -> Floats:
    possible_scores = list_possible_scores(item_points, _MAX_SCORE_COUNT)
    indices = np.searchsorted(possible_scores, scores - _SCORE_TOLERANCE)
    return (
        possible_scores[np.minimum(indices, len(possible_scores) - 1)].round(RAW_CUT_DECIMALS) + 0.0
    )


def compute_examinee_cuts(
    cut: StandardCut, scorer: SectionScorer, points: Points, marking: Marking, marks: CodeMatrix
) -> Floats:
    """Compute each examinee's raw cut on the items presented, or NaN if no scored item was.

    `marking` and `marks` have the scorer's items, followed by any pretest and annulled items.
    """
    outcomes, items = marking.to_outcomes(marks), marking.items
    scored_count = len(scorer.points)
    is_presented = np.arange(len(OUTCOMES)) >= BLANK

    def sum_presented(scored_values: Floats | Integers) -> Floats | Integers:
        padded_values = np.pad(scored_values, (0, len(items) - scored_count))
        return outcomes.sum_by_examinee(padded_values[:, None] * is_presented)

    item_ids = [item.item_id for item in items[:scored_count]]
    estimates = scorer.points_model.compute_expected_points(np.array([cut.proficiency]))[:, 0]
    expected_scores = sum_presented(estimates)
    for form in reversed(cut.forms):  # the first matching form takes precedence
        is_outside = np.array(
            [item_id not in form.expected_points for item_id in item_ids], np.int64
        )
        announced = np.array([form.expected_points.get(item_id) for item_id in item_ids], float)
        expected_scores = np.where(
            sum_presented(is_outside) == 0,
            sum_presented(np.where(np.isnan(announced), estimates, announced)),
            expected_scores,
        )

    # Forms with the same multiset of item points have the same possible scores. The sum of a random
    # key for each distinct set of item points identifies the multiset.
    item_points = [list_item_points(item, points) for item in items[:scored_count]]
    rng = np.random.default_rng(0)
    keys = {tuple(values): rng.integers(1, 2**40) for values in item_points}
    hashes = sum_presented(np.array([keys[tuple(values)] for values in item_points], np.int64))
    raw_cuts = np.full(len(hashes), np.nan)
    order = np.argsort(hashes, kind="stable")
    for examinees in np.split(order, np.flatnonzero(np.diff(hashes[order])) + 1):
        form_outcomes = outcomes.take(examinees[:1]).to_dense()[:scored_count, 0]
        if form_points := [
            item_points[index] for index in np.flatnonzero(form_outcomes != NOT_PRESENTED)
        ]:
            raw_cuts[examinees] = _round_up(form_points, expected_scores[examinees])

    # Points credited for annulled items raise every score, and so raise the cut equally.
    is_annulled = np.array([item.annulled for item in items])
    credit = marks.sum_by_examinee(marking.units * is_annulled[:, None]) / marking.denominator
    return np.asarray((raw_cuts + credit).round(RAW_CUT_DECIMALS))
