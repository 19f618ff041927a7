"""Runs the similarity screen for a job's settings, and returns the result to store."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from examlens.analysis.booklets.mixups import find_mixups
from examlens.analysis.data.attributes import get_group_indices
from examlens.analysis.data.scores import Scores
from examlens.analysis.planning.plan import Plan
from examlens.analysis.similarity.compared_items import ComparedItems
from examlens.analysis.similarity.screen import FlaggedPair, check_size, screen_exam
from examlens.core.errors import build_field_error
from examlens.core.progress import Progress
from examlens.exams.exam import CHUNK_SIZE, Exam
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.schemas.job_settings import SimilaritySettings

SCREENED, WITHOUT_CENTER = "screened", "without_centre"


@dataclass(frozen=True)
class ScreeningResult:
    """Identifies examinees by index, so that it holds no id and no attribute."""

    pairs: list[FlaggedPair]  # most significant first
    omitted_pair_count: int
    screened_pair_count: int
    item_count: int


@dataclass(frozen=True)
class Screening:
    result: ScreeningResult
    examinees: Scores  # the masks `SCREENED` and `WITHOUT_CENTER`


def check_screening(exam: Exam, plan: Plan, settings: SimilaritySettings) -> None:
    """Reject a screen that is too large or has no pairs, without reading any answers."""
    if settings.within:
        centers = get_group_indices(exam, settings.within)
        sizes = np.bincount(centers[centers >= 0])
        if sizes.max(initial=0) < 2:
            message = (
                f"no two examinees share a value of '{settings.within}', so there is no "
                "pair to screen"
            )
            raise build_field_error("similarity.within", message)
    else:
        sizes = np.array([exam.contents.examinee_count - exam.contents.absent_count])
    items = ComparedItems.from_plan(plan, exam.contents.get_mark_counts())
    check_size(sizes, len(set(items.indices)), settings.within)


def run_screening(
    exam: Exam, plan: Plan, settings: SimilaritySettings, progress: Progress
) -> Screening:
    centers = get_group_indices(exam, settings.within) if settings.within else None
    output = screen_exam(
        exam, plan, _exclude_mixups(exam, plan, centers), settings.error_rate, progress
    )
    result = ScreeningResult(
        pairs=output.pairs,
        omitted_pair_count=output.flagged_count - len(output.pairs),
        screened_pair_count=output.screened_pair_count,
        item_count=output.item_count,
    )
    missing_center_mask = _find_missing_centers(exam, plan, centers)
    return Screening(result, {SCREENED: output.screened, WITHOUT_CENTER: missing_center_mask})


def _exclude_mixups(exam: Exam, plan: Plan, centers: Integers | None) -> Integers | None:
    """Exclude suspected booklet mix-ups, which share wrong answers without any copying."""
    mixups = find_mixups(exam, plan.marking, len(plan.scheme.rules.choices))
    if not (suspects := {mixup.examinee_id for mixup in mixups}):
        return centers
    is_suspect = [
        examinee_id in suspects for examinee_id in chain.from_iterable(exam.iter_examinee_ids())
    ]
    return np.where(is_suspect, -1, 0 if centers is None else centers)


def _find_missing_centers(exam: Exam, plan: Plan, centers: Integers | None) -> Bools:
    """Return the mask of examinees who are present but have no center."""
    if centers is None:
        return np.zeros(exam.contents.examinee_count, dtype=bool)
    is_missing = centers < 0
    if is_missing.any():
        for chunk_index, marks in enumerate(exam.iter_marks(range(len(exam.contents.tally)))):
            is_missing[chunk_index * CHUNK_SIZE + plan.absence.find_absent(marks)] = False
    return is_missing
