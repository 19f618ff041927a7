"""Updates score adjustments in a revision, so that no credit or deduction counts twice.

An adjustment belongs to no item, so it may already include the points that a revision grants.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import batched, chain
from typing import Literal, NamedTuple

import numpy as np

from examlens.core.errors import build_field_error, truncate
from examlens.exams.absence import Absence
from examlens.exams.adjustments import (
    ADJUSTMENT_ATTRIBUTE,
    build_marking,
    compute_score_denominator,
    read_adjustments,
)
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.constructed_responses import normalize_number
from examlens.exams.exam import Contents, Exam
from examlens.exams.marking import get_full_points
from examlens.exams.revisions.sheets import Correction, Sheet, stack_marks
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import NOT_PRESENTED

AdjustmentPolicy = Literal["keep", "offset"]
_MAX_DENOMINATOR = 10**9
_BATCH_SIZE = 1000  # examinees whose marks are held as a dense matrix


class _Batch(NamedTuple):
    """Examinees who have an adjustment, with their marks before and after the revision."""

    examinee_ids: list[str]
    adjustments: list[str | None]
    old_marks: CodeMatrix
    new_marks: CodeMatrix


class _ItemScorer:
    """Scores each cell under one scheme, in units of 1/`denominator`."""

    def __init__(self, scheme: Scheme, contents: Contents, denominator: int) -> None:
        self._pooling = AnswerPooling.from_contents(contents, scheme)
        marking = build_marking(scheme, self._pooling.contents)
        self._units = np.rint(marking.units / marking.denominator * denominator).astype(np.int64)
        full_points = np.array([get_full_points(item, scheme.rules) for item in scheme.items])
        full_units = np.rint(full_points * denominator).astype(np.int64)
        self._max_units = full_units[:, None] * (marking.outcome != NOT_PRESENTED)
        self._absence = Absence(contents.marks, scheme.rules.codes)
        self._sections = scheme.get_section_indices().values()

    def score_cells(self, marks: CodeMatrix) -> tuple[Integers, Integers]:
        """Return the units of shape (items, examinees), and each examinee's maximum score."""
        codes = self._absence.clear_absent(self._pooling.recode(marks), self._sections).to_dense()
        items = np.arange(len(codes))[:, None]
        return self._units[items, codes], self._max_units[items, codes].sum(axis=0)


def revise_adjustments(
    exam: Exam,
    old: Scheme,
    new: Scheme,
    correction: Correction | None,
    *,
    policy: AdjustmentPolicy | None,
    explicit_ids: Collection[str],
    load_sheets: Callable[[Iterable[str]], Mapping[str, Sheet]],
) -> Correction | None:
    """Return `correction` extended with the adjustments that the revision changes.

    The request sets the adjustments of `explicit_ids`, which are left as they are. Raises
    `InputError` if `policy` is None and the two policies give different scores.
    """
    contents = correction.contents if correction else exam.contents
    if contents.adjustment_denominator is None:
        return correction
    denominators = (compute_score_denominator(scheme, contents) for scheme in (old, new))
    denominator = min(math.lcm(*denominators), _MAX_DENOMINATOR)
    old_scorer, new_scorer = (_ItemScorer(scheme, contents, denominator) for scheme in (old, new))
    before, after = (correction.before, correction.after) if correction else ([], [])
    corrected_ids = {sheet.examinee_id for sheet in after}
    updates: dict[str, Fraction] = {}
    ambiguous_ids: list[str] = []
    for batch in chain(
        _iter_corrected_batches(before, after, explicit_ids),
        _iter_stored_batches(exam, corrected_ids) if new != old else (),
    ):
        current = np.array([round(Fraction(text or 0) * denominator) for text in batch.adjustments])
        keep_result, offset_result = _apply_policies(batch, current, old_scorer, new_scorer)
        ambiguous_ids += (
            batch.examinee_ids[index] for index in np.flatnonzero(keep_result != offset_result)
        )
        revised = offset_result if policy == "offset" else keep_result
        for index in np.flatnonzero(revised != current):
            updates[batch.examinee_ids[index]] = Fraction(int(revised[index]), denominator)
    if ambiguous_ids and policy is None:
        raise build_field_error(
            "adjustments",
            f"the `{ADJUSTMENT_ATTRIBUTE}` of '{truncate(ambiguous_ids[0])}' may already include "
            f"the points that this revision changes (examinees affected: {len(ambiguous_ids):,}). "
            "Set `adjustments` to `offset` if it does, or to `keep` if it has another cause",
        )
    if not updates:
        return correction
    stored = list(load_sheets(key for key in updates if key not in corrected_ids).values())
    denominator = math.lcm(
        contents.adjustment_denominator, *(value.denominator for value in updates.values())
    )
    return Correction(
        [*before, *stored],
        [_set_adjustment(sheet, updates.get(sheet.examinee_id)) for sheet in (*after, *stored)],
        contents.model_copy(update={"adjustment_denominator": denominator}),
    )


def _apply_policies(
    batch: _Batch, adjustments: Integers, old_scorer: _ItemScorer, new_scorer: _ItemScorer
) -> tuple[Integers, Integers]:
    """Return the revised `adjustments` under the policies `keep` and `offset`."""
    old_units, old_max = old_scorer.score_cells(batch.old_marks)
    new_units, new_max = new_scorer.score_cells(batch.new_marks)
    # Gains and losses are summed apart, so that a loss on one item cannot hide a gain on another.
    differences = new_units - old_units
    gains, losses = differences.clip(min=0).sum(axis=0), differences.clip(max=0).sum(axis=0)
    offset = adjustments - adjustments.clip(losses, gains)
    # A platform's total may exceed the maximum through a bonus, which must not grow.
    bonus = (old_units.sum(axis=0) + adjustments - old_max).clip(min=0)
    limit = (new_max + bonus - new_units.sum(axis=0)).clip(min=0)
    return np.minimum(adjustments, limit), np.minimum(offset, limit)


def _iter_corrected_batches(
    before: Sequence[Sheet], after: Sequence[Sheet], excluded_ids: Collection[str]
) -> Iterator[_Batch]:
    pairs = (
        (old, new)
        for old, new in zip(before, after, strict=True)
        if new.attributes[ADJUSTMENT_ATTRIBUTE] and new.examinee_id not in excluded_ids
    )
    for batch in batched(pairs, _BATCH_SIZE, strict=False):
        old_sheets, new_sheets = zip(*batch, strict=True)
        yield _Batch(
            [sheet.examinee_id for sheet in new_sheets],
            [sheet.attributes[ADJUSTMENT_ATTRIBUTE] for sheet in new_sheets],
            stack_marks(old_sheets),
            stack_marks(new_sheets),
        )


def _iter_stored_batches(exam: Exam, excluded_ids: Collection[str]) -> Iterator[_Batch]:
    adjustments = iter(read_adjustments(exam) or ())
    chunks = exam.iter_marks(range(len(exam.contents.tally)))
    for ids, marks in zip(exam.iter_examinee_ids(), chunks, strict=True):
        texts = [next(adjustments) for _ in ids]
        indices = (i for i, text in enumerate(texts) if text and ids[i] not in excluded_ids)
        for batch in batched(indices, _BATCH_SIZE, strict=False):
            selected = marks.take(np.array(batch))
            yield _Batch([ids[i] for i in batch], [texts[i] for i in batch], selected, selected)


def _set_adjustment(sheet: Sheet, adjustment: Fraction | None) -> Sheet:
    if adjustment is None:
        return sheet
    text = normalize_number(str(adjustment)) if adjustment else None
    return replace(sheet, attributes={**sheet.attributes, ADJUSTMENT_ATTRIBUTE: text})
