"""Applies key changes, and measures their effect and that of corrections on rule-based scores."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from pydantic import ValidationError, model_validator

from examlens.core.documents import Document, Name
from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.core.limits import MAX_LISTED
from examlens.exams.absence import Absence
from examlens.exams.adjustments import (
    ADJUSTMENT_ATTRIBUTE,
    add_adjustments,
    build_marking,
    compute_score_denominator,
    read_adjustments,
)
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import Contents, Exam
from examlens.exams.marking import Marking, collect_choice_marks, find_scheme_conflicts
from examlens.exams.number_format import NumberFormat, resolve_numeric_key
from examlens.exams.revisions.sheets import Correction, Sheet, stack_marks
from examlens.exams.scheme import BookletName, Item, Key, Scheme, Tolerance, find_duplicates
from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.psychometrics.data.code_matrix import CodeMatrix


class Change(Document):
    """A change to one item."""

    item_id: Name
    """The id of the item to change."""
    key: Key = None
    """The item's new key. `A|C` accepts either choice. If booklets shuffle the choices, write the
    key in the item's own choices."""
    booklet: BookletName | None = None
    """For an item with `booklet_keys`, the booklet whose printed key changes."""
    tolerance: Tolerance | None = None
    """The new tolerance of a `numeric` item."""
    pretest: bool | None = None
    """True makes the item a pretest item, which is calibrated but not scored. False makes it count
    in the scores."""
    annulled: bool | None = None
    """True annuls the item, and false restores it."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        set_fields = self.model_dump(exclude_none=True).keys() - {"item_id", "booklet"}
        if not set_fields:
            raise ValueError("give `key`, `annulled`, `tolerance` or `pretest`")
        if self.booklet and set_fields != {"key"}:
            raise ValueError("`booklet` goes with `key` alone; send the rest as another change")
        return self


class ScoreChange(Document):
    """One examinee whose score changes."""

    examinee_id: str
    """The examinee's id."""
    before: float
    """The rule-based score before the revision. It is 0 for a late sheet."""
    after: float
    """The rule-based score after the revision."""


class ChangeCount(Document):
    """How many scores change by one amount."""

    change: float
    """The number of points by which the score changes. It is negative for a fall."""
    examinee_count: int
    """The number of examinees whose score changes by this amount."""


class CutCrossings(Document):
    """The examinees whom the revision moves across one cut on the rule-based score."""

    cut_score: float
    """The cut score. A score that equals it counts as reaching it."""
    rise_count: int
    """The number of examinees who reach the cut after the revision, but did not before."""
    fall_count: int
    """The number of examinees who reached the cut before the revision, but no longer do."""
    rise: list[str]
    """The ids of the first 10,000 examinees who newly reach the cut."""
    fall: list[str]
    """The ids of the first 10,000 examinees who no longer reach the cut."""


class Result(Document):
    """An examinee's grade, and whether they passed."""

    grade: str | None
    """The examinee's grade, or null if they have none."""
    passed: bool | None
    """Whether the examinee passed, or null if no pass rule decides it."""


class ResultChange(Document):
    """One examinee whose grade or pass changes."""

    examinee_id: str
    """The examinee's id."""
    before: Result
    """The result before the revision. Both of its fields are null for a late sheet."""
    after: Result
    """The result after the revision."""


class ResultChanges(Document):
    """The examinees whose grade or pass changes under a job's rules."""

    job_id: str
    """The id of the job whose settings were used."""
    changed_count: int | None
    """The number of examinees whose grade or pass changes. It is null if that cannot be
    computed."""
    pass_to_fail_count: int | None = None
    """The number of examinees who pass only before the revision. It is null without a pass rule."""
    fail_to_pass_count: int | None = None
    """The number of examinees who fail before the revision, and pass after it. It is null without
    a pass rule."""
    examinees: list[ResultChange] = []
    """The first 10,000 examinees whose grade or pass changes."""
    obstacle: str | None = None
    """If the changes cannot be computed, the reason, such as frozen parameters that are for another
    key."""


class Impact(Document):
    """What a revision does to the rule-based scores."""

    examinees_changed: int
    """The number of examinees whose rule-based score changes."""
    changes: list[ChangeCount]
    """Each amount by which scores change, with the number of examinees that it applies to."""
    cuts: list[CutCrossings]
    """The examinees who cross each of the cut scores in the request."""
    examinees: list[ScoreChange]
    """The first 10,000 examinees whose score changes."""
    results: ResultChanges | None = None
    """The examinees whose grade or pass changes. It is null if no job on the dataset has grades or
    a pass rule."""


def revise_scheme(scheme: Scheme, contents: Contents, changes: Sequence[Change]) -> Scheme:
    items, faults = {item.item_id: item for item in scheme.items}, FaultCollector()

    def add_fault(item_id: str, message: str) -> None:
        faults.add(Fault(message=f"item '{item_id}': {message}", field="changes", value=item_id))

    for item_id, _ in find_duplicates((change.item_id, change.booklet) for change in changes):
        add_fault(item_id, "it is changed twice; merge the changes")
    for index, change in enumerate(changes):
        if (item := items.get(change.item_id)) is None:
            add_fault(change.item_id, "the dataset has no such item")
        elif reason := _explain_invalid_key(item, change):
            add_fault(change.item_id, reason)
        else:
            try:
                item = _apply_change(item, change)
            except ValidationError as error:
                add_fault(item.item_id, error.errors()[0]["msg"].removeprefix("Value error, "))
                continue
            if change.key:
                location = Fault(message="", field=f"changes.{index}.key", value=change.key)
                item = resolve_numeric_key(item, NumberFormat(), location, faults, is_upload=False)
            items[item.item_id] = item
    revised = Scheme(items=list(items.values()), rules=scheme.rules)
    marks = collect_choice_marks(revised.items, contents.marks, contents.own_marks)
    for item, reason in find_scheme_conflicts(revised, marks, contents.examinee_count):
        add_fault(item.item_id, reason)
    faults.raise_if_any()
    # A mark that was valid must remain valid under the revised scheme.
    contents = AnswerPooling.from_contents(contents, revised).contents
    undeclared = ~Marking.from_scheme(revised, contents.marks, contents.own_marks).declared & (
        contents.get_mark_counts() > 0
    )
    for item, undeclared_marks in zip(revised.items, undeclared, strict=True):
        if undeclared_marks.any() and not item.kind and not item.annulled:
            add_fault(item.item_id, "it needs a key")
        elif undeclared_marks.any() and item.kind == "rated":
            add_fault(
                item.item_id, "some of its marks are not scores; correct them and upload again"
            )
    faults.raise_if_any()
    return revised


def _explain_invalid_key(item: Item, change: Change) -> str | None:
    """Return the reason why `change.key` cannot be applied to `item`, if any."""
    if not change.key:
        return None
    if item.kind == "rated" or not (item.kind or item.annulled):
        return "its answers came already scored, so it can only be annulled"
    if item.booklet_keys and change.booklet not in item.booklet_keys:
        return (
            "each booklet has its own key and the choice orders are unknown, so one key cannot "
            "apply to all; send a change for each `booklet` among "
            f"{truncate(', '.join(item.booklet_keys))}"
        )
    if change.booklet and not item.booklet_keys:
        return "it has one key in all booklets; omit `booklet`, and use the item's own choices"
    return None


def _apply_change(item: Item, change: Change) -> Item:
    update = change.model_dump(exclude_none=True, exclude={"booklet"})
    if change.booklet:
        update = {"booklet_keys": item.booklet_keys | {change.booklet: change.key}}
        if item.key == item.booklet_keys[change.booklet] == next(iter(item.booklet_keys.values())):
            first_key = next(iter(update["booklet_keys"].values()))
            update["key"] = first_key  # `key` remains the first booklet's key
    return Item.model_validate(item.model_dump() | update)


def normalize_changes(changes: Sequence[Change], revised: Scheme) -> list[Change]:
    """Return `changes` with their keys in the normalized spelling of `revised`."""
    items = {item.item_id: item for item in revised.items}

    def get_normalized_key(change: Change) -> str | None:
        item = items[change.item_id]
        return change.key and (item.booklet_keys[change.booklet] if change.booklet else item.key)

    return [change.model_copy(update={"key": get_normalized_key(change)}) for change in changes]


def measure_impact(
    exam: Exam,
    old: Scheme,
    new: Scheme,
    cut_scores: Sequence[float],
    correction: Correction | None = None,
    *,
    max_listed: int | None = MAX_LISTED,
) -> Impact:
    """Compare the scores under `old` and `new`. If `max_listed` is None, no list is truncated."""

    def list_indices(mask: Bools) -> list[int]:
        examinee_indices: list[int] = np.flatnonzero(mask)[:max_listed].tolist()
        return examinee_indices

    before, after = _compute_score_pairs(exam, old, new, correction)
    changed = before != after
    amounts, counts = np.unique((after - before)[changed].round(9), return_counts=True)
    rises = [(before < cut) & (after >= cut) for cut in cut_scores]
    falls = [(before >= cut) & (after < cut) for cut in cut_scores]
    listed_indices = {
        examinee_index
        for mask in (changed, *rises, *falls)
        for examinee_index in list_indices(mask)
    }
    ids = (
        {sheet.examinee_index: sheet.examinee_id for sheet in correction.after}
        if correction
        else {}
    )
    ids |= _read_examinee_ids(exam, listed_indices - ids.keys())
    return Impact(
        examinees_changed=int(changed.sum()),
        changes=[
            ChangeCount(change=amount, examinee_count=count)
            for amount, count in zip(amounts.tolist(), counts.tolist(), strict=True)
        ],
        cuts=[
            CutCrossings(
                cut_score=cut,
                rise_count=int(rise.sum()),
                fall_count=int(fall.sum()),
                rise=[ids[examinee_index] for examinee_index in list_indices(rise)],
                fall=[ids[examinee_index] for examinee_index in list_indices(fall)],
            )
            for cut, rise, fall in zip(cut_scores, rises, falls, strict=True)
        ],
        examinees=[
            ScoreChange(
                examinee_id=ids[examinee_index],
                before=before[examinee_index],
                after=after[examinee_index],
            )
            for examinee_index in list_indices(changed)
        ],
    )


def _compute_score_pairs(
    exam: Exam, old: Scheme, new: Scheme, correction: Correction | None
) -> tuple[Floats, Floats]:
    """Compute the rule-based scores before and after. Both are 0 where the score cannot change."""
    contents = correction.contents if correction else exam.contents
    score_old, score_new = make_scorer(contents, old), make_scorer(contents, new)
    before, after = np.zeros((2, contents.examinee_count))
    if new != old:  # otherwise only the corrected sheets need to be scored
        start = 0
        for marks in exam.iter_marks(range(len(old.items))):
            chunk = slice(start, start + marks.shape[1])
            before[chunk], after[chunk] = score_old(marks), score_new(marks)
            start = chunk.stop
        stored = slice(start)  # late sheets follow, and are scored below
        for scores, scheme in ((before, old), (after, new)):
            if (adjustments := read_adjustments(exam)) is not None:
                denominator = compute_score_denominator(scheme, contents)
                scores[stored] = add_adjustments(scores[stored], adjustments, denominator)
    if correction:
        examinee_indices = [sheet.examinee_index for sheet in correction.after]
        before[examinee_indices] = _score_sheets(contents, old, correction.before)
        after[examinee_indices] = _score_sheets(contents, new, correction.after)
    return before, after


def _score_sheets(contents: Contents, scheme: Scheme, sheets: Sequence[Sheet]) -> Floats:
    scores = make_scorer(contents, scheme)(stack_marks(sheets))
    if contents.adjustment_denominator is None:
        return scores
    adjustments = (sheet.attributes[ADJUSTMENT_ATTRIBUTE] for sheet in sheets)
    return add_adjustments(scores, adjustments, compute_score_denominator(scheme, contents))


def make_scorer(contents: Contents, scheme: Scheme) -> Callable[[CodeMatrix], Floats]:
    pooling = AnswerPooling.from_contents(contents, scheme)
    marking = build_marking(scheme, pooling.contents)
    absence, sections = (
        Absence(contents.marks, scheme.rules.codes),
        scheme.get_section_indices().values(),
    )
    return lambda marks: (
        marking.sum_score_units(absence.clear_absent(pooling.recode(marks), sections))
        / marking.denominator
    )


def _read_examinee_ids(exam: Exam, examinee_indices: set[int]) -> dict[int, str]:
    all_ids = (examinee_id for chunk in exam.iter_examinee_ids() for examinee_id in chunk)
    indexed_ids = zip(range(max(examinee_indices, default=-1) + 1), all_ids, strict=False)
    return {
        examinee_index: examinee_id
        for examinee_index, examinee_id in indexed_ids
        if examinee_index in examinee_indices
    }
