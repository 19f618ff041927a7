"""Applies corrected and late sheets to an exam that is already encoded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Annotated

import numpy as np
from pydantic import Field

from examlens.core.documents import Document, Name
from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.core.limits import MAX_ATTRIBUTES, MAX_MARKS
from examlens.exams.absence import Absence
from examlens.exams.adjustments import ADJUSTMENT_ATTRIBUTE, MAX_ADJUSTMENT, MAX_DECIMALS
from examlens.exams.coding import (
    FaultLocator,
    MarkEncoder,
    build_undeclared_mark_fault,
    to_shared_mark,
)
from examlens.exams.constructed_responses import normalize_number, parse_number
from examlens.exams.exam import Contents
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marking import Marking
from examlens.exams.marks import EMPTY, FIXED_MARKS, NO_CELL
from examlens.exams.ratings import format_mean_rating
from examlens.exams.revisions.ratings import RatingChange, Scripts, apply_rating_changes
from examlens.exams.scheme import Scheme, find_duplicates
from examlens.exams.shuffling import normalize_booklet_name, to_printed_mark
from examlens.exams.uploads.answer_sheets import Cell, get_booklet_attribute
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix


class SheetChange(Document):
    """A correction of one examinee's answer sheet, or a late sheet."""

    examinee_id: Name
    """The id of the examinee whose sheet this is."""
    late: bool = False
    """Must be true to add an examinee. Without it, an id that the dataset lacks is rejected."""
    answers: dict[str, Cell] = {}
    """The new mark for each item id, as the examinee's booklet prints it. An empty or null mark
    is a blank. An item that is left out stays as it is; on a late sheet it was not presented."""
    attributes: Annotated[dict[Name, Cell], Field(max_length=MAX_ATTRIBUTES)] = {}
    """New values for the examinee's attributes. If the booklet changes, the stored marks are read
    again as the new booklet prints them."""


@dataclass(frozen=True)
class Sheet:
    examinee_index: int
    examinee_id: str
    marks: Integers  # (items,): the code of each item's mark
    attributes: Mapping[str, str | None]
    scripts: Scripts = field(default_factory=dict)

    def find_changed_items(self, other: Sheet) -> list[int]:
        """Return the indices of the items whose mark or ratings differ."""
        rated = {*self.scripts, *other.scripts}
        changed = {index for index in rated if self.scripts.get(index) != other.scripts.get(index)}
        return sorted(changed.union(np.flatnonzero(self.marks != other.marks).tolist()))


@dataclass(frozen=True)
class Correction:
    """The sheets are in request order. In `before`, a late sheet is empty."""

    before: list[Sheet]
    after: list[Sheet]
    contents: Contents  # as they are after the correction, except for `data_hash`


def get_booklet(contents: Contents, attributes: Mapping[str, str | None]) -> str | None:
    """Return the booklet of an examinee who has `attributes`."""
    if booklets := contents.booklets:
        if booklets.attribute:
            return attributes[booklets.attribute]
        return next(iter(booklets.items))  # everyone had the same booklet
    return get_booklet_attribute(attributes)


def stack_marks(sheets: Sequence[Sheet]) -> CodeMatrix:
    return DenseCodeMatrix(np.stack([sheet.marks for sheet in sheets], axis=1))


def correct_sheets(
    contents: Contents,
    scheme: Scheme,
    changes: Sequence[SheetChange],
    stored: Mapping[str, Sheet],
    ratings: Sequence[RatingChange] = (),
) -> Correction:
    """`stored` has the existing sheets by id. Every other change adds a late sheet."""
    faults = FaultCollector()
    for examinee_id in find_duplicates(change.examinee_id for change in changes):
        message = f"examinee '{examinee_id}' has two sheets; merge them"
        faults.add(Fault(message=message, field="sheets", value=examinee_id))
    faults.raise_if_any()
    corrector, examinee_count = _SheetCorrector(contents, scheme, faults), contents.examinee_count
    empty = np.zeros(len(scheme.items), dtype=np.uint16)
    rating_changes: dict[str, dict[int, RatingChange]] = {}
    for change_index, rating in enumerate(ratings):
        rating_changes.setdefault(rating.examinee_id, {})[change_index] = rating
    changed_ids = {change.examinee_id for change in changes}
    only_rated = (
        SheetChange(examinee_id=examinee_id)
        for examinee_id in rating_changes
        if examinee_id not in changed_ids
    )
    before, after = [], []
    for change_index, change in enumerate([*changes, *only_rated]):
        sheet_ratings = rating_changes.get(change.examinee_id, {})
        if (sheet := stored.get(change.examinee_id)) is None:
            sheet = Sheet(
                examinee_count, change.examinee_id, empty, dict.fromkeys(contents.attributes)
            )
            examinee_count += 1
            if not (change.answers or sheet_ratings):
                message = "the dataset has no such examinee, and a late sheet needs `answers`"
                faults.add(_build_fault(change_index, "examinee_id", message, change.examinee_id))
        elif not (change.answers or change.attributes or sheet_ratings):
            faults.add(_build_fault(change_index, "answers", "give `answers` or `attributes`"))
        before.append(sheet)
        after.append(corrector.apply_change(sheet, change, change_index, sheet_ratings))
    extended_contents = corrector.extend_contents(before, after)
    absence = Absence(extended_contents.marks, scheme.rules.codes)
    for index in absence.find_absent(stack_marks(after)):
        after[index].marks[:] = NO_CELL  # as an upload stores an empty sheet
        if contents.adjustment_denominator:  # an absent examinee has no score to adjust
            attributes = {**after[index].attributes, ADJUSTMENT_ATTRIBUTE: None}
            after[index] = replace(after[index], attributes=attributes)
    replaced = [sheet.marks for sheet in before if sheet.examinee_index < contents.examinee_count]
    return Correction(
        before, after, update_counts(extended_contents, replaced, [sheet.marks for sheet in after])
    )


def update_counts(
    contents: Contents, removed: Sequence[Integers], added: Sequence[Integers]
) -> Contents:
    """Subtract the `removed` sheets' marks from the counts in `contents`, and add `added`."""
    mark_counts, absent = list(map(list, contents.tally)), contents.absent_count
    for sign, sheets in ((-1, removed), (1, added)):
        for marks in sheets:
            for row, code in zip(mark_counts, marks.tolist(), strict=True):
                row[code] += sign
            if not marks.any():  # all are `NO_CELL`, as for someone who was absent
                absent += sign
    update = {
        "examinee_count": contents.examinee_count + len(added) - len(removed),
        "absent_count": absent,
        "tally": mark_counts,
    }
    return contents.model_copy(update=update)


def _build_fault(
    change_index: int, field: str, message: str = "", value: str | None = None
) -> Fault:
    return Fault(
        message=message, field=f"sheets.{change_index}.{field}", value=value and truncate(value)
    )


class _SheetCorrector:
    """Applies changes to sheets. `change_index` is a change's index in the request, for faults.

    New marks are appended to the mark lists, so that every stored code keeps its meaning.
    """

    def __init__(self, contents: Contents, scheme: Scheme, faults: FaultCollector) -> None:
        self._contents, self._scheme, self._faults = contents, scheme, faults
        self._item_indices = {item.item_id: index for index, item in enumerate(scheme.items)}
        self._rater_items = {
            scheme.items[index].item_id: (index, scheme.items[index])
            for index in contents.rater_items
        }
        self._codes = {mark: code for code, mark in enumerate(contents.marks)}
        self._encoder = MarkEncoder(scheme.items, scheme.rules.codes, self._encode_shared, faults)
        self._encoder.resume(contents.own_marks)
        self._adjustment_denominator = contents.adjustment_denominator
        codes = scheme.rules.codes
        self._unmarked = {*DEFAULT_BLANKS, *codes.blank, *codes.not_presented, *FIXED_MARKS}

    def apply_change(
        self,
        sheet: Sheet,
        change: SheetChange,
        change_index: int,
        ratings: Mapping[int, RatingChange],
    ) -> Sheet:
        """Scripts belong to no booklet, so `change` is applied to the sheet without them."""
        rows, marks = self._contents.rater_items, sheet.marks.copy()
        marks[rows] = NO_CELL
        changed = self._apply_answers(replace(sheet, marks=marks), change, change_index)
        changed.marks[rows] = sheet.marks[rows]
        scripts = apply_rating_changes(sheet.scripts, ratings, self._rater_items, self._faults)
        for row in (row for row in rows if scripts.get(row) != sheet.scripts.get(row)):
            changed.marks[row] = NO_CELL
            if row in scripts:
                mark = format_mean_rating(fmean(scripts[row].values()))
                location = partial(Fault, message="", field="ratings")
                changed.marks[row] = self._encoder.encode(row, None, mark, location)
        return replace(changed, scripts=scripts)

    def _apply_answers(self, sheet: Sheet, change: SheetChange, change_index: int) -> Sheet:
        attributes = {**sheet.attributes, **self._parse_attributes(change, change_index)}
        old_booklet = get_booklet(self._contents, sheet.attributes)
        booklet = get_booklet(self._contents, attributes)
        marks, answers = sheet.marks.astype(np.uint16), self._parse_answers(change, change_index)
        booklets = self._contents.booklets
        if booklets and booklet not in booklets.items:
            # Only an empty sheet may be without a booklet.
            if booklet or answers or marks.any():
                message = f"name the sheet's booklet, among {truncate(', '.join(booklets.items))}"
                field = f"attributes.{booklets.attribute}"
                self._faults.add(_build_fault(change_index, field, message, booklet))
            return Sheet(sheet.examinee_index, sheet.examinee_id, marks, attributes)
        if booklet != old_booklet and marks.any():
            answers = self._remap_to_booklet(sheet, old_booklet, booklet, change_index) | answers
            marks[:] = NO_CELL
        printed = set(booklets.items[booklet or ""]) if booklets else range(len(marks))
        for index, spelling in answers.items():
            field = f"answers.{self._scheme.items[index].item_id}"
            if index in printed:
                locate = partial(_build_fault, change_index, field)
                marks[index] = self._encoder.encode(index, booklet, spelling, locate)
            elif to_shared_mark(spelling) not in self._unmarked:
                message = "the examinee's booklet has no such item, yet it is answered"
                self._faults.add(_build_fault(change_index, field, message, spelling))
        return Sheet(sheet.examinee_index, sheet.examinee_id, marks, attributes)

    def extend_contents(self, before: Sequence[Sheet], after: Sequence[Sheet]) -> Contents:
        """Return the contents with the new marks appended. Raise the collected faults, and reject
        a changed mark that is not a choice, a score or a declared code."""
        self._faults.raise_if_any()
        marks, item_mark_lists = list(self._codes), self._encoder.get_item_marks()
        # A text or numeric item accepts every mark, and its list would widen the tables.
        is_checked = np.array([not item.is_constructed_response for item in self._scheme.items])
        checked_lists = {
            index: item_marks if is_checked[index] else FIXED_MARKS
            for index, item_marks in item_mark_lists.items()
        }
        marking = Marking.from_scheme(self._scheme, marks, checked_lists)
        items = np.arange(len(marking.items))
        for change_index, (old, new) in enumerate(zip(before, after, strict=True)):
            is_undeclared = ~marking.declared[items, new.marks * is_checked] & (
                new.marks != old.marks
            )
            for index in np.flatnonzero(is_undeclared):
                item, mark = marking.items[index], marking.marks[index][new.marks[index]]
                choices = ", ".join(self._scheme.rules.choices)
                expected = f"among the choices ({choices})" if item.key else "a score"
                message = f"'{mark}' is neither {expected} nor one of the dataset's `codes`"
                fault = _build_fault(change_index, f"answers.{item.item_id}", message, mark)
                self._faults.add(
                    build_undeclared_mark_fault(item, fault) if item.max_score else fault
                )
        self._faults.raise_if_any()
        mark_counts = [
            row + [0] * (len(item_mark_lists.get(index, marks)) - len(row))
            for index, row in enumerate(self._contents.tally)
        ]
        update = {
            "marks": marks,
            "own_marks": item_mark_lists,
            "tally": mark_counts,
            "adjustment_denominator": self._adjustment_denominator,
        }
        return self._contents.model_copy(update=update)

    def _encode_shared(self, spelling: str, locate: FaultLocator) -> int:
        """Return the mark's code in the shared list, appending the mark if it is new."""
        if (mark := to_shared_mark(spelling)) not in self._codes:
            if mark in self._scheme.rules.codes.not_presented:
                # `Absence` needs such marks at the start of the list, so this one cannot be added
                # at the end. `NO_CELL` means the same.
                return NO_CELL
            if len(self._codes) >= MAX_MARKS + len(FIXED_MARKS):
                message = f"there are more than {MAX_MARKS} distinct marks"
                self._faults.add(locate().model_copy(update={"message": message, "value": mark}))
                return EMPTY
            self._codes[mark] = len(self._codes)
        return self._codes[mark]

    def _parse_answers(self, change: SheetChange, change_index: int) -> dict[int, str]:
        answers = {}
        for item_id, spelling in change.answers.items():
            if (index := self._item_indices.get(item_id.strip())) is None:
                message = f"there is no item '{truncate(item_id)}'"
                self._faults.add(_build_fault(change_index, "answers", message, item_id))
            elif item_id.strip() in self._rater_items:
                message = "this item's mark is the mean of its ratings; change it in `ratings`"
                self._faults.add(_build_fault(change_index, "answers", message, item_id))
            else:
                answers[index] = spelling or ""
        return answers

    def _parse_attributes(self, change: SheetChange, change_index: int) -> dict[str, str | None]:
        booklets = self._contents.booklets
        values = {}
        for name, value in change.attributes.items():
            if name not in self._contents.attributes:
                message = self._contents.format_unknown_attribute(name)
                self._faults.add(_build_fault(change_index, "attributes", message, name))
            elif booklets and name == booklets.attribute:
                values[name] = normalize_booklet_name(value or "") or None
            elif name == ADJUSTMENT_ATTRIBUTE and self._adjustment_denominator:
                values[name] = self._parse_adjustment(value, change_index)
            else:
                values[name] = (value or "").strip() or None
        return values

    def _parse_adjustment(self, value: str | None, change_index: int) -> str | None:
        """Returns the canonical text, or None for 0, and extends the common denominator."""
        text = normalize_number(value or "") or "0"
        denominator = self._adjustment_denominator or 1
        adjustment = parse_number(text)
        if (
            adjustment is None
            or abs(adjustment) > MAX_ADJUSTMENT
            or math.lcm(denominator, 10**MAX_DECIMALS) % adjustment.denominator
        ):
            message = (
                f"expected a number within ±{MAX_ADJUSTMENT:,} with at most {MAX_DECIMALS} "
                "decimals, or null"
            )
            self._faults.add(
                _build_fault(change_index, f"attributes.{ADJUSTMENT_ATTRIBUTE}", message, value)
            )
            return None
        self._adjustment_denominator = math.lcm(denominator, adjustment.denominator)
        return text if adjustment else None

    def _remap_to_booklet(
        self, sheet: Sheet, old_booklet: str | None, new_booklet: str | None, change_index: int
    ) -> dict[int, str]:
        """Return the marks as filled in, by the item that each answers in `new_booklet`."""
        contents, booklets = self._contents, self._contents.booklets
        new_indices = {index: index for index in range(len(sheet.marks))}
        # A mark that was uploaded by position answers the new booklet's item at that position.
        if booklets and booklets.by_position and old_booklet in booklets.items:
            new_indices = dict(
                zip(
                    booklets.items[old_booklet or ""],
                    booklets.items[new_booklet or ""],
                    strict=False,
                )
            )
        # The new booklet's items are blank unless a mark maps to them.
        answers = dict.fromkeys(booklets.items[new_booklet or ""], "") if booklets else {}
        for index, code in enumerate(sheet.marks.tolist()):
            mark = contents.own_marks.get(index, contents.marks)[code]
            if index not in new_indices:
                if mark not in self._unmarked:
                    message = "the sheet has answers past the end of this booklet; clear them first"
                    self._faults.add(_build_fault(change_index, "attributes", message, new_booklet))
            elif code != NO_CELL:
                item = self._scheme.items[index]
                order = item.booklet_choices.get(old_booklet or "")
                answers[new_indices[index]] = to_printed_mark(mark, order, bool(item.booklet_keys))
        return answers
