"""Converts a form's raw scores to reported scores. It needs a calibration, and no examinee data."""

from collections.abc import Sequence

import numpy as np

from examlens.analysis.scoring.scorer import SectionScorer
from examlens.exams.marks import infer_fraction
from examlens.exams.scheme import KeyedItem, Points
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.raw_scores import list_possible_scores
from examlens.psychometrics.scoring.estimator import DECIMALS
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.score_table import ScoreRow
from examlens.schemas.scales import Scale

_MAX_INTEGER_MARKS = 1000


def list_item_points(item: KeyedItem, default_points: Points) -> Floats:
    """List the distinct points that `item` can earn by its key, or by integer marks if rated."""
    correct, wrong, blank = (
        float(infer_fraction(value)) for value in item.get_points(default_points)
    )
    max_score = item.max_score or 1
    integer_mark_points = np.arange(1, min(max_score, _MAX_INTEGER_MARKS)) * correct / max_score
    partial_points = [float(credit) * correct for credit in item.get_credits().values() if credit]
    return np.unique([correct, wrong, blank, *integer_mark_points, *partial_points])


def convert_raw_scores(
    scorer: SectionScorer,
    item_indices: Sequence[int],
    raw_scores: Floats,
    scale: Scale | None,
    unmodeled_points: float | None = None,
) -> dict[str, Floats]:
    """Compute the `ScoreRow` fields for `raw_scores` on the scorer's `item_indices`."""
    estimates, errors = scorer.tabulate_proficiency(item_indices, raw_scores, unmodeled_points)
    columns = {"proficiency": estimates, "proficiency_se": errors}
    if scale:
        if scale.basis == "score":
            estimates, errors = scorer.tabulate_score_basis(item_indices, raw_scores)
        columns["scale_score"] = scale.to_scale_scores(estimates)
        columns["scale_score_se"] = (scale.slope * errors).round(DECIMALS)
    return columns


def build_score_rows(columns: dict[str, Floats]) -> list[ScoreRow]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [ScoreRow(**dict(zip(columns, row, strict=True))) for row in rows]


def tabulate_form(
    section: SectionCalibration, items: Sequence[KeyedItem], points: Points
) -> list[ScoreRow]:
    """Build the score table of the form `items`, under the section's estimator and scale."""
    scorer = SectionScorer(section, items, points, section.estimator)
    raw_scores = (
        list_possible_scores([list_item_points(item, points) for item in items]).round(9) + 0.0
    )
    columns = convert_raw_scores(scorer, range(len(items)), raw_scores, section.scale)
    return build_score_rows({"score": raw_scores, **columns})
