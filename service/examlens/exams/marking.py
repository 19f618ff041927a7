"""Lookup tables from marks to outcomes, credit and points."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache

import numpy as np

from examlens.exams.answer_pooling import AnswerPooling, PooledMark
from examlens.exams.exam import Contents
from examlens.exams.mark_evaluation import (
    DEFAULT_BLANKS,
    UNDECLARED,
    MarkValue,
    evaluate_marks,
    is_answer_despite_codes,
)
from examlens.exams.marks import (
    CORRECT_MARKS,
    infer_fraction,
    is_letter_set,
    normalize_mark,
    parse_key,
    split_booklet_mark,
    split_symbols,
)
from examlens.exams.scheme import Item, Rules, Scheme
from examlens.psychometrics.data.arrays import Bools, Bytes, Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, OUTCOMES, WRONG

_MAX_DENOMINATOR = 10**9
_MAX_UNITS = 2**53  # in a score; a float represents every integer up to this value
_MIN_SHEETS_FOR_SINGLE_CHOICE = 20  # if no sheet of this many has a multi-letter mark


@dataclass(frozen=True)
class Marking:
    """Tables of shape (items, marks). Points are integers over `denominator`, so sums are exact."""

    items: list[Item]
    marks: list[Sequence[str]]  # of each item; the tables are as wide as the longest list
    declared: Bools
    outcome: Bytes
    credit: Floats
    units: Integers
    denominator: int

    @classmethod
    def from_scheme(
        cls, scheme: Scheme, marks: Sequence[str], item_mark_lists: Mapping[int, Sequence[str]]
    ) -> Marking:
        items, rules = scheme.items, scheme.rules
        mark_lists = [item_mark_lists.get(index, marks) for index in range(len(items))]
        keys = {key for item in items for key in item.choice_keys}
        allows_multiple = any(is_letter_set(mark) for key in keys for mark in parse_key(key))
        shape = len(items), max(len(marks), *map(len, mark_lists))
        outcome, credit = np.full(shape, NOT_PRESENTED, dtype=np.uint8), np.zeros(shape)
        amount_indices: list[Integers] = []  # by item: each mark's index in `amounts`
        amounts = {Fraction(0): 0}
        first_equivalent_row: dict[object, int] = {}  # caches rows, since `Fraction` is slow
        for row, (item, item_marks) in enumerate(zip(items, mark_lists, strict=True)):
            signature = item.key, item.annulled, item.pretest, item.get_points(rules.points)
            columns = slice(len(item_marks))
            cells = row, columns
            if (
                not item.has_item_marks
                and (first := first_equivalent_row.setdefault(signature, row)) != row
            ):
                outcome[cells], credit[cells] = outcome[first, columns], credit[first, columns]
                amount_indices.append(amount_indices[first])
                continue
            values = evaluate_marks(item, item_marks, rules, allows_multiple)
            outcome[cells] = [value.outcome for value in values]
            credit[cells] = [float(value.credit) for value in values]
            compute_points = cache(_create_point_function(item, rules))
            indices = [amounts.setdefault(compute_points(value), len(amounts)) for value in values]
            amount_indices.append(np.array(indices, dtype=np.intp))
        declared = outcome != UNDECLARED
        # An annulled item may have lost its key, and then takes the marks of any other item.
        shared = np.array([not item.has_item_marks for item in items])
        annulled = np.array([item.annulled for item in items])
        declared[annulled & shared] = declared[shared].any(axis=0)
        declared[annulled & ~shared] = True
        outcome[outcome == UNDECLARED] = WRONG
        units, denominator = _to_units(list(amounts), amount_indices, shape)
        return cls(
            items=items,
            marks=mark_lists,
            declared=declared,
            outcome=outcome,
            credit=credit,
            units=units,
            denominator=denominator,
        )

    def select(self, items: Sequence[int]) -> Marking:
        """The tables are only as wide as the longest mark list of `items`."""
        rows = list(items)
        marks = [self.marks[i] for i in rows]
        cells = rows, slice(max(map(len, marks), default=self.outcome.shape[1]))
        tables = {
            name: getattr(self, name)[cells] for name in ("declared", "outcome", "credit", "units")
        }
        return replace(self, items=[self.items[i] for i in rows], marks=marks, **tables)

    def refine_units(self, divisor: int) -> Marking:
        """The same points, with a denominator that is a multiple of `divisor`. If scores would
        then be inexact as floats, the points are rounded to nine decimals instead."""
        if self.denominator % divisor == 0:
            return self
        denominator = math.lcm(self.denominator, divisor)
        max_points = max(np.abs(self.units).max(axis=1).sum() / self.denominator, 1)
        # The margin lets `rint(score * denominator)` recover the units of an adjusted score.
        if denominator > _MAX_UNITS / (16 * max_points):
            units = np.rint(self.units / self.denominator * _MAX_DENOMINATOR).astype(np.int64)
            return replace(self, units=units, denominator=_MAX_DENOMINATOR)
        factor = denominator // self.denominator
        return replace(self, units=self.units * factor, denominator=denominator)

    def find_pooled_marks(self, item: Integers, code: Integers) -> Bools:
        """Return the mask of the (`item`, `code`) pairs that stand for several rare answers."""
        # An item's pooled marks are the last in its list.
        first_pooled_codes = [
            bisect_left(marks, True, key=lambda mark: isinstance(mark, PooledMark))
            for marks in self.marks
        ]
        is_pooled: Bools = code >= np.array(first_pooled_codes, dtype=np.intp)[item]
        return is_pooled

    def to_outcomes(self, marks: CodeMatrix) -> CodeMatrix:
        return marks.recode(self.outcome)

    def sum_score_units(self, marks: CodeMatrix) -> Integers:
        return marks.sum_by_examinee(self.units)

    def compute_score_step(self) -> float:
        """Return the greatest common divisor of all points."""
        return int(np.gcd.reduce(self.units, axis=None)) / self.denominator

    def count_outcomes(self, mark_counts: Integers) -> dict[str, Integers]:
        """Count each item's examinees by outcome, from the (items, marks) `mark_counts`."""
        return {
            name: (mark_counts * (self.outcome == outcome)).sum(axis=1)
            for name, outcome in OUTCOMES.items()
        }


class CompactMarking:
    """A `Marking` without padding, for long-lived objects: one text item widens no other row.

    The tables are flat. An item's mark is at the item's entry in `offsets` plus its code.
    """

    def __init__(self, scheme: Scheme, contents: Contents) -> None:
        pooling = AnswerPooling.from_contents(contents, scheme)
        marking = Marking.from_scheme(scheme, contents.marks, pooling.contents.own_marks)
        self.items, indices = marking.items, range(len(marking.items))
        self.marks = [contents.own_marks.get(index, contents.marks) for index in indices]
        lengths = np.array([len(item_marks) for item_marks in self.marks])
        self.offsets = lengths.cumsum() - lengths
        codes = [pooling.code_maps.get(index, np.arange(lengths[index])) for index in indices]
        cells = np.repeat(indices, lengths), np.concatenate(codes)
        self.outcome, self.credit = marking.outcome[cells], marking.credit[cells]
        self.points = marking.units[cells] / marking.denominator


def get_full_points(item: Item, rules: Rules) -> float:
    """Return the points for a correct answer."""
    return float(_create_point_function(item, rules)(MarkValue(CORRECT, Fraction(1))))


def _create_point_function(item: Item, rules: Rules) -> Callable[[MarkValue], Fraction]:
    """Return a function from a `MarkValue` to the points that it earns on `item`."""
    correct, wrong, blank = map(infer_fraction, item.get_points(rules.points))
    if item.max_score and item.points_correct is None:
        correct = Fraction(str(item.max_score))  # as written, so that each mark is its points
    unscored = item.is_pretest(rules.points) or (item.annulled and rules.annulled_items == "drop")

    def compute_points(value: MarkValue) -> Fraction:
        if unscored or value.outcome == NOT_PRESENTED:
            return Fraction(0)
        if item.annulled:
            return correct
        if value.outcome == BLANK:
            return blank
        if value.penalty:
            return -value.penalty * correct
        return value.credit * correct if value.credit else wrong

    return compute_points


def _to_units(
    amounts: Sequence[Fraction], rows: Sequence[Integers], shape: tuple[int, int]
) -> tuple[Integers, int]:
    """Convert `rows` of indices into `amounts` to a table of integer units, and the denominator."""
    # An amount with a large denominator is rounded to nine decimals; the others stay exact.
    used = {
        index: amounts[index]
        if amounts[index].denominator <= _MAX_DENOMINATOR
        else round(amounts[index], 9)
        for index in np.flatnonzero(np.bincount(np.concatenate(rows))).tolist()
    }
    denominator = math.lcm(*(amount.denominator for amount in used.values()))
    largest = max(Fraction(1), *(abs(amount) for amount in used.values()))
    if denominator * largest * len(rows) > _MAX_UNITS:
        denominator = min(denominator, _MAX_DENOMINATOR)
    units = np.zeros(len(amounts), dtype=np.int64)
    units[list(used)] = [round(amount * denominator) for amount in used.values()]
    table = np.zeros(shape, dtype=np.int64)
    for table_row, row in zip(table, rows, strict=True):
        table_row[: len(row)] = units[row]
    return table, denominator


def collect_choice_marks(
    items: Sequence[Item], marks: Sequence[str], item_mark_lists: Mapping[int, Sequence[str]]
) -> set[str]:
    """Return the shared marks, and the printed choices of items with booklet keys."""
    by_booklet = (
        item_marks for index, item_marks in item_mark_lists.items() if items[index].booklet_keys
    )
    return {
        *marks,
        *(split_booklet_mark(mark)[1] for item_marks in by_booklet for mark in item_marks),
    }


def find_scheme_conflicts(
    scheme: Scheme, marks: Collection[str], sheet_count: int
) -> list[tuple[Item, str]]:
    """Return the items whose key is inconsistent with `marks`, each with the reason."""
    rules, conflicts = scheme.rules, []
    single_choice_only = sheet_count >= _MIN_SHEETS_FOR_SINGLE_CHOICE and not any(
        map(is_letter_set, [*marks, *rules.choices])
    )
    reserved = {*DEFAULT_BLANKS, *rules.codes.blank, *rules.codes.wrong, *rules.codes.not_presented}
    reserved -= set(rules.choices) & set(DEFAULT_BLANKS)
    keyed = any(item.choice_keys for item in scheme.items)
    ambiguous_mark = next((mark for mark in CORRECT_MARKS if keyed and mark in rules.choices), None)
    for item in scheme.items:
        if ambiguous_mark and not (item.kind or item.annulled):
            conflicts.append(
                (item, f"it has no key, so its mark {ambiguous_mark} may be a choice or a score")
            )
        if item.annulled:
            continue
        for mark in item.get_credits() if item.is_constructed_response else ():
            code, codes = normalize_mark(mark), [*rules.codes.blank, *rules.codes.not_presented]
            if code in codes and not is_answer_despite_codes(item, code, rules.codes):
                conflicts.append((item, f"its key '{mark}' is a code for something else"))
        for mark in dict.fromkeys(
            accepted for key in item.choice_keys for accepted in parse_key(key)
        ):
            if mark in reserved:
                conflicts.append((item, f"its key '{mark}' is a code for something else"))
            elif mark not in rules.choices and not set(split_symbols(mark)) <= set(rules.choices):
                reason = f"its key '{mark}' is not among {', '.join(rules.choices)}"
                conflicts.append((item, reason))
            elif single_choice_only and is_letter_set(mark):
                reason = f"its key '{mark}' asks for several choices at once, which no sheet has"
                conflicts.append((item, f"{reason}; '{'|'.join(mark)}' accepts any of them"))
    return conflicts
