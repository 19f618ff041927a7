"""Scores as columns with a row for each examinee."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from examlens.exams.marking import Marking
from examlens.psychometrics.classical.descriptive import compute_ranks
from examlens.psychometrics.data.arrays import Bools, Floats, Integers, select_rows
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import OUTCOMES

# Columns by name. An inapplicable column is omitted; NaN and rank 0 represent null.
Scores = dict[str, NDArray[Any]]

COUNTS = ("correct", "wrong", "blank")
RANK_COLUMNS = ("rank", "percentile")
RAW_CUT = "raw_cut"  # only in a section that the pass rule's standard applies to
PROBABILITY_ABOVE_PREFIX = "probability_above_"  # followed by the cut score's index
COMPOSITE, TOPIC = "composite:", "topic:"  # each followed by its name
IMPORT, IMPORT_STATUS = "import:", "import_status:"  # likewise, in the totals
LOW_PRECISION_DECIMALS = 4
RAW_CUT_TOLERANCE = 1e-8  # covers the rounding of a raw cut such as 59/3 to nine decimals


def compute_rule_scores(marking: Marking, marks: CodeMatrix, outcomes: CodeMatrix) -> Scores:
    """Compute the outcome counts and the score. `outcomes` covers only the scored items."""
    scores: Scores = {
        name: outcomes.count_by_examinee(OUTCOMES[name], OUTCOMES[name]) for name in COUNTS
    }
    scores["score"] = marking.sum_score_units(marks) / marking.denominator
    return scores


def has_scale_scores(scores: Scores) -> bool:
    return "scale_score" in scores and not np.isnan(scores["scale_score"]).all()


def get_cut_column(has_scale: bool) -> Literal["scale_score", "proficiency"]:
    """Return the column of a section's scores that its cut scores apply to."""
    return "scale_score" if has_scale else "proficiency"


def get_rank_column(scores: Scores) -> Literal["scale_score", "score"]:
    """Return the column to rank on, which is the reported score."""
    return "scale_score" if has_scale_scores(scores) else "score"


def get_present_mask(scores: Scores) -> Bools:
    """Return the mask of examinees with at least one correct, wrong or blank outcome."""
    is_present: Bools = (scores["correct"] > 0) | (scores["wrong"] > 0) | (scores["blank"] > 0)
    return is_present


def add_ranks(scores: Scores, *, comparable: bool = True) -> Scores:
    """Add ranks and percentiles, which are all null unless the scores are `comparable`."""
    values = scores[get_rank_column(scores)]
    is_ranked = get_present_mask(scores) & ~np.isnan(values) & comparable
    return scores | compute_rank_columns(is_ranked, *select_rows([values], is_ranked))


def compute_rank_columns(
    is_ranked: Bools, values: Floats | Integers, groups: Integers | None = None
) -> Scores:
    """Compute every rank and percentile. `values` and `groups` cover only the rows `is_ranked`."""
    ranks = compute_ranks(values, groups)
    if is_ranked.all():
        return {"rank": ranks.rank, "percentile": ranks.percentile.round(LOW_PRECISION_DECIMALS)}
    rank = np.zeros(len(is_ranked), dtype=np.int64)
    rank[is_ranked] = ranks.rank
    percentile = np.full(len(is_ranked), np.nan)
    percentile[is_ranked] = ranks.percentile.round(LOW_PRECISION_DECIMALS)
    return {"rank": rank, "percentile": percentile}
