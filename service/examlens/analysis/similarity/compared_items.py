"""Selects the answers that the similarity screen compares, with each booklet's layout."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from examlens.analysis.planning.plan import Plan
from examlens.exams.answer_pooling import PooledMark
from examlens.exams.exam import Exam, iter_presentation_orders
from examlens.exams.marks import split_booklet_mark
from examlens.exams.shuffling import to_printed_mark
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import CORRECT, WRONG
from examlens.psychometrics.similarity.choice_curves import Choices
from examlens.psychometrics.similarity.response_style import BookletLayout

MAX_CHOICES = 16  # an item's most frequent answers; any other is treated as missing
_MAX_SECTION_EFFECTS = 20  # the longest sections, each of which gets a per-examinee ability effect


@dataclass(frozen=True)
class ComparedItem:
    index: int  # in the exam
    marks: list[int]  # the code of each choice


@dataclass(frozen=True)
class ComparedItems:
    """The items on which sheets are compared.

    An item with a key for each booklet is listed once for each booklet, since its choices cannot be
    matched from one booklet to another.
    """

    plan: Plan
    items: list[ComparedItem]

    @classmethod
    def from_plan(cls, plan: Plan, mark_counts: Integers) -> ComparedItems:
        """Select all items except annulled ones and rated ones, whose marks come from a rater."""
        items, marking = [], plan.marking
        for item_index, item in sorted(enumerate(marking.items), key=lambda pair: pair[1].item_id):
            if item.annulled or item.kind == "rated":
                continue
            by_booklet: dict[str, list[int]] = {}
            observed_codes = np.flatnonzero(
                (marking.outcome[item_index] >= WRONG) & (mark_counts[item_index] > 0)
            )
            for code in observed_codes[
                np.argsort(-mark_counts[item_index, observed_codes], kind="stable")
            ].tolist():
                mark = marking.marks[item_index][code]
                if isinstance(mark, PooledMark):
                    continue
                # On a keyed item, a "wrong" code is not a choice, and often means a blank.
                if not (item.kind and mark in plan.scheme.rules.codes.wrong):
                    booklet = split_booklet_mark(mark)[0] if item.booklet_keys else ""
                    by_booklet.setdefault(booklet, []).append(code)
            items += [
                ComparedItem(item_index, codes[:MAX_CHOICES]) for codes in by_booklet.values()
            ]
        return cls(plan, items)

    @property
    def indices(self) -> list[int]:
        return [item.index for item in self.items]

    def get_choices(self) -> Choices:
        offered, correct = np.zeros((2, *self._shape), dtype=bool)
        for row, item in enumerate(self.items):
            choice_slice = slice(len(item.marks))
            offered[row, choice_slice] = True
            correct[row, choice_slice] = (
                self.plan.marking.outcome[item.index, item.marks] == CORRECT
            )
        return Choices(offered, correct)

    def load_answers(self, exam: Exam) -> CodeMatrix:
        table = np.zeros((len(self.items), self.plan.marking.outcome.shape[1]), dtype=np.uint8)
        for row, item in enumerate(self.items):
            table[row, item.marks] = np.arange(1, len(item.marks) + 1)
        item_indices, rows = np.unique(self.indices, return_inverse=True)
        chunks = exam.iter_marks(item_indices.tolist())
        return CodeMatrix.concatenate([marks.select(rows).recode(table) for marks in chunks])

    def get_subject_matrix(self) -> Floats:
        """Return a (subjects, items) indicator matrix: the whole exam, and then each section."""
        sections = [self.plan.scheme.items[item_index].section for item_index in self.indices]
        longest_sections = (
            Counter(sections).most_common(_MAX_SECTION_EFFECTS) if len(set(sections)) > 1 else []
        )
        members = [[section == name for section in sections] for name, _ in longest_sections]
        return np.array([[True] * len(sections), *members], dtype=float)

    def get_booklet_layouts(self, exam: Exam) -> tuple[list[BookletLayout], Integers]:
        """Return the booklet layouts, and each examinee's index in that list.

        Index 0 is for the examinees who have no booklet.
        """
        booklets = exam.contents.booklets
        names = list(booklets.items) if booklets else [""]
        layouts = [self._build_layout("", list(range(len(exam.contents.tally))))]
        booklet = np.zeros(exam.contents.examinee_count, dtype=np.intp)
        for name, (order, examinees) in zip(names, iter_presentation_orders(exam), strict=False):
            booklet[examinees] = len(layouts)
            layouts.append(self._build_layout(name, order))
        return layouts, booklet

    def _build_layout(self, booklet: str, order: list[int]) -> BookletLayout:
        printed: dict[tuple[int, int], str] = {}
        rows: dict[int, list[int]] = {item_index: [] for item_index in order}
        for row, compared in enumerate(self.items):
            item = self.plan.scheme.items[compared.index]
            marks = self.plan.marking.marks[compared.index]
            key_booklet = split_booklet_mark(marks[compared.marks[0]])[0]
            if compared.index not in rows or (item.booklet_keys and key_booklet != booklet):
                continue
            rows[compared.index].append(row)
            choice_order = item.booklet_choices.get(booklet)
            for choice, code in enumerate(compared.marks):
                printed[row, choice] = to_printed_mark(
                    marks[code], choice_order, bool(item.booklet_keys)
                )
        mark_indices = {
            mark: index for index, (mark, _) in enumerate(Counter(printed.values()).most_common())
        }
        letter = np.full(self._shape, -1, dtype=np.int32)
        for cell, mark in printed.items():
            letter[cell] = mark_indices[mark]
        return BookletLayout(
            np.array([row for item_rows in rows.values() for row in item_rows], np.intp), letter
        )

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.items), max(len(item.marks) for item in self.items)
