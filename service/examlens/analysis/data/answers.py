"""The answers to a section's non-annulled items, in the representations that analysis needs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from examlens.analysis.data.ratings import SectionRatings
from examlens.exams.categories import Categories
from examlens.exams.exam import Exam, iter_presentation_orders
from examlens.exams.marking import Marking
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import BLANK, NOT_PRESENTED, OUTCOMES
from examlens.psychometrics.models.not_reached import find_not_reached


@dataclass(frozen=True)
class SectionAnswers:
    item_indices: list[int]  # of the items in the exam
    marking: Marking
    marks: CodeMatrix
    outcomes: CodeMatrix
    scored_count: int  # the number of scored items, which come first; the others are pretest items
    ratings: SectionRatings | None = None  # None if raters score none of the items

    @cached_property
    def mark_counts(self) -> Integers:
        """The number of examinees per mark, of shape (items, marks)."""
        return self.marks.count_codes(self.marking.outcome.shape[1])

    @cached_property
    def categories(self) -> list[Categories | None]:
        """Each item's categories, derived from these answers. None for a dichotomous item."""
        is_presented = self.marking.outcome != NOT_PRESENTED
        return [
            Categories.from_credits(
                self.marking.credit[row], self.mark_counts[row] * is_presented[row]
            )
            if item.has_partial_credit
            else None
            for row, item in enumerate(self.marking.items)
        ]

    @property
    def item_ids(self) -> list[str]:
        return [item.item_id for item in self.marking.items]

    @cached_property
    def outcome_counts(self) -> Integers:
        """The number of examinees per outcome, of shape (items, outcomes)."""
        return self.outcomes.count_codes(len(OUTCOMES))

    @cached_property
    def examinee_count(self) -> int:
        """The number of examinees who were presented any of the items."""
        return int(np.count_nonzero(self.outcomes.count_by_examinee(BLANK)))

    def select_first(self, count: int) -> SectionAnswers:
        """Return the answers to the first `count` items."""
        if count == len(self.item_indices):
            return self
        rows = range(count)
        marks, outcomes = self.marks.select(rows), self.outcomes.select(rows)
        return SectionAnswers(
            self.item_indices[:count],
            self.marking.select(rows),
            marks,
            outcomes,
            min(self.scored_count, count),
            self.ratings.select_first(count) if self.ratings else None,
        )

    def drop_not_reached(self, exam: Exam) -> tuple[SectionAnswers, int]:
        """Recode not-reached items as not presented, and count the examinees who reached the
        end."""
        if not self.outcome_counts[:, BLANK].any():
            return self, self.examinee_count
        rows = np.full(len(exam.contents.tally), -1)
        rows[self.item_indices] = np.arange(len(self.item_indices))
        orders = ((rows[order], examinees) for order, examinees in iter_presentation_orders(exam))
        not_reached_rows, not_reached_examinees = find_not_reached(
            self.outcomes,
            ((order_rows[order_rows >= 0], examinees) for order_rows, examinees in orders),
        )
        if not (incomplete_count := len(np.unique(not_reached_examinees))):
            return self, self.examinee_count
        marks = self.marks.clear_cells(not_reached_rows, not_reached_examinees)
        outcomes = self.outcomes.clear_cells(not_reached_rows, not_reached_examinees)
        return replace(self, marks=marks, outcomes=outcomes), self.examinee_count - incomplete_count
