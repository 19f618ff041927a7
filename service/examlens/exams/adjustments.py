"""Per-examinee adjustments: points that count in the total score and belong to no item.

They make each score equal to the total in a platform's export. They are stored as an attribute, so
they are sharded, corrected and erased with the rest of the sheet.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from itertools import chain

import numpy as np

from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import Contents, Exam
from examlens.exams.marking import Marking
from examlens.exams.ratings import ADJUSTED_POINTS_DENOMINATOR
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.arrays import Floats

ADJUSTMENT_ATTRIBUTE = "score_adjustment"
MAX_ADJUSTMENT = 10**6
MAX_DECIMALS = 6


def build_marking(scheme: Scheme, contents: Contents) -> Marking:
    """A marking whose denominator also represents each adjustment exactly."""
    marking = Marking.from_scheme(scheme, contents.marks, contents.own_marks)
    for_raters = ADJUSTED_POINTS_DENOMINATOR if contents.rater_items else 1
    return marking.refine_units(math.lcm(contents.adjustment_denominator or 1, for_raters))


def compute_score_denominator(scheme: Scheme, contents: Contents) -> int:
    """Return the denominator of `build_marking`."""
    return build_marking(scheme, AnswerPooling.from_contents(contents, scheme).contents).denominator


def read_adjustments(exam: Exam) -> Iterable[str | None] | None:
    """Each examinee's stored adjustment, or None if the exam has no adjustments."""
    if exam.contents.adjustment_denominator is None:
        return None
    return chain.from_iterable(exam.iter_attribute(ADJUSTMENT_ATTRIBUTE))


def add_adjustments(
    scores: Floats, adjustments: Iterable[str | None] | None, denominator: int
) -> Floats:
    """Adds in integer units of 1/`denominator`, so that equal totals are equal floats."""
    if adjustments is None:
        return scores
    parse_units = cache(lambda text: round(Fraction(text or 0) * denominator))
    units = np.fromiter(map(parse_units, adjustments), dtype=np.float64, count=len(scores))
    return np.asarray((np.rint(scores * denominator) + units) / denominator + 0.0)
