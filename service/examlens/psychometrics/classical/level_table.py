"""Examinee counts by item, mark and level, from which profiles and classical statistics derive."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from examlens.psychometrics.classical.empirical_curves import (
    CurveAnswers,
    Curves,
    build_cumulative_grid,
    compute_conditional_curves,
    compute_cumulative_curves,
)
from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.data.contingency import Contingency, sum_by_index

MAX_GROUPS = 1024
MAX_WEIGHT = 4  # of one item in a total, so that a long essay does not dominate it
EXAMINEES_PER_POINT = 25
ITEMS_PER_POINT = 5


@dataclass(frozen=True)
class LevelTable:
    """Examinees grouped by their total, and by the total that was possible for them.

    A row is one mark on one item. An entry holds the examinees of one group who gave a row's mark.
    The entries are in the order of their rows.
    """

    weight: Integers  # (items,): what full credit adds to the total; 0 for an item outside it
    item: Integers  # (rows,)
    mark: Integers  # (rows,)
    credit: Floats  # (rows,): the mark's credit
    level: Floats  # (groups,): the total as a proportion of the possible total
    row: Integers  # (entries,)
    group: Integers  # (entries,)
    examinees: Floats  # (entries,)
    rest: Floats  # (entries,): the level on the other items
    compared: Floats  # (entries,): as `examinees`, but 0 for those with no other item

    @classmethod
    def from_marks(
        cls,
        marks: CodeMatrix,
        credit: Floats,
        keep_mask: Bools,
        *,
        total: Floats,
        possible: Integers,
        weight: Integers | None = None,
    ) -> LevelTable:
        """Build a row for each mark in `keep_mask`. It and `credit` are (items, marks).

        `total` and `possible` are (examinees,). By default every item weighs 1.
        """
        weight = np.ones(len(credit), dtype=np.intp) if weight is None else weight
        group = group_by_level(total, possible)
        sizes = np.bincount(group)
        totals = np.bincount(group, total) / sizes
        possibles = np.bincount(group, possible) / sizes
        contingency = Contingency.from_codes(marks, keep_mask.shape[1], group, len(sizes))
        row_of_mark = np.where(keep_mask, keep_mask.cumsum().reshape(keep_mask.shape) - 1, -1)
        row = row_of_mark.take(contingency.item * keep_mask.shape[1] + contingency.code)
        if not (has_row := row >= 0).all():
            contingency = Contingency(*(column[has_row] for column in contingency))
            row = row[has_row]
        item, mark = np.nonzero(keep_mask)
        # In place, since a long test has millions of entries.
        rest_possible = possibles[contingency.group]
        rest_possible -= weight[contingency.item]
        rest_total = totals[contingency.group]
        rest_total -= (weight[item] * credit[keep_mask])[row]
        has_other_items = rest_possible > 0
        return cls(
            weight=weight,
            item=item,
            mark=mark,
            credit=credit[keep_mask],
            level=safe_divide(totals, possibles, otherwise=0),
            row=row,
            group=contingency.group,
            examinees=contingency.examinees,
            rest=safe_divide(rest_total, rest_possible, otherwise=0),
            compared=contingency.examinees
            if has_other_items.all()
            else contingency.examinees * has_other_items,
        )

    @property
    def item_count(self) -> int:
        return len(self.weight)

    def get_item_rows(self, item: int) -> Integers:
        return np.arange(*np.searchsorted(self.item, [item, item + 1]))

    @cached_property
    def entry_item(self) -> Integers:
        """(entries,)."""
        return self.item[self.row]

    @cached_property
    def _entry_credit(self) -> Floats:
        return self.credit[self.row]

    @cached_property
    def _group_sizes(self) -> Floats:
        """(groups,): the number of answers in each group."""
        return sum_by_index(self.group, self.examinees, len(self.level))

    def sum_by_row(self, values: Floats) -> Floats:
        """Sum `values`, one per entry, by row."""
        bounds = np.searchsorted(self.row, np.arange(len(self.item) + 1))
        has_entries = np.diff(bounds) > 0
        totals = np.zeros(len(self.item))
        totals[has_entries] = np.add.reduceat(values, bounds[:-1][has_entries])
        return totals

    def sum_by_item(self, values: Floats) -> Floats:
        """Sum `values`, one per row, by item."""
        return sum_by_index(self.item, values, self.item_count)

    def select_top_quantile(self, proportion: float) -> LevelTable:
        """Select the entries whose rest level is in the top `proportion` of the cohort."""
        order = np.argsort(self.level)
        below = self._group_sizes[order].cumsum()
        lowest_level = self.level[order][np.searchsorted(below, (1 - proportion) * below[-1])]
        entry_indices = np.flatnonzero(self.rest >= lowest_level)
        return replace(
            self,
            row=self.row[entry_indices],
            group=self.group[entry_indices],
            examinees=self.examinees[entry_indices],
            rest=self.rest[entry_indices],
            compared=self.compared[entry_indices],
        )

    def compute_credit_moments(self, examinees: Floats) -> tuple[Floats, Floats]:
        """Compute each item's credit mean and variance, given each entry's `examinees`."""
        row_counts = self.sum_by_row(examinees)
        n = self.sum_by_item(row_counts)
        mean = safe_divide(self.sum_by_item(row_counts * self.credit), n)
        return mean, safe_divide(
            self.sum_by_item(row_counts * (self.credit - mean[self.item]) ** 2), n
        ).round(12)

    def compute_conditional_curves(self) -> Curves:
        """Compute each item's mean credit against the level on the other items."""
        answers = CurveAnswers(
            curve_count=self.item_count,
            curve=self.entry_item,
            trials=self.compared,
            credit=self.compared * self._entry_credit,
        )
        return compute_conditional_curves(answers, self.rest.clip(0, 1), EXAMINEES_PER_POINT)

    def compute_cumulative_curves(self) -> Curves:
        grid, index = build_cumulative_grid(self.level)
        answers = CurveAnswers(
            curve_count=self.item_count,
            curve=self.entry_item,
            trials=self.examinees,
            credit=self.examinees * self._entry_credit,
        )
        return compute_cumulative_curves(answers, index[self.group], grid)


def compute_examinee_curves(
    difficulty: Floats, presented_mask: Bools, credit: Floats
) -> tuple[Curves, Curves]:
    """Compute conditional and cumulative curves of credit against item `difficulty`.

    `presented_mask` and `credit` are (curves, items).
    """
    curve, item = np.nonzero(presented_mask)
    answers = CurveAnswers(
        curve_count=len(presented_mask),
        curve=curve,
        trials=np.ones(len(curve)),
        credit=credit[curve, item].astype(float),
    )
    grid, index = build_cumulative_grid(difficulty)
    return (
        compute_conditional_curves(answers, difficulty[item], ITEMS_PER_POINT),
        compute_cumulative_curves(answers, index[item], grid),
    )


def group_by_level(total: Floats, possible: Integers) -> Integers:
    """Number the distinct (total, possible) pairs, or if they are too many, bands of level."""
    max_possible = int(possible.max(initial=0))
    rounded = np.rint(total).astype(np.int64)
    # A total lies within ±max_possible, so these codes are unique to a pair.
    if (rounded == total).all():
        group = renumber_codes(
            (max_possible - possible) * (2 * max_possible + 1) + rounded + max_possible
        )
    else:
        pairs = (total + max_possible).round(6) + (2 * max_possible + 1) * possible
        group = np.unique(pairs, return_inverse=True)[1]
    if group.max(initial=0) < MAX_GROUPS:
        return group
    band = np.rint((safe_divide(total, possible, otherwise=0) + 1) * (MAX_GROUPS // 2 - 1))
    # Examinees who may have only one item are kept separate, since they have no rest level.
    capped_possible = np.minimum(possible, MAX_WEIGHT + 1)
    return renumber_codes(band.astype(np.int64) * (MAX_WEIGHT + 2) + capped_possible)


def renumber_codes(codes: Integers) -> Integers:
    """Renumber `codes` consecutively, without the sort that `np.unique` would do."""
    numbers: Integers = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    return numbers
