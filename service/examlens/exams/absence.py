"""Absence from a section. If all its cells are empty, none of its items was presented."""

from collections.abc import Iterable, Sequence

import numpy as np

from examlens.exams.marks import EMPTY, FIXED_MARKS
from examlens.exams.scheme import Codes
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix


def sort_for_coding(marks: Iterable[str], codes: Codes) -> list[str]:
    """Order the marks: the fixed marks, the not-presented codes, and then all others."""
    others = set(marks) - set(FIXED_MARKS)
    return [*FIXED_MARKS, *sorted(others, key=lambda mark: (mark not in codes.not_presented, mark))]


class Absence:
    def __init__(self, marks: Sequence[str], codes: Codes) -> None:
        """`marks` must be in coding order, so that those compatible with absence come first."""
        # Codes up to this value mean no cell, an empty cell, or not presented.
        self._max_unmarked_code = EMPTY + sum(
            mark in codes.not_presented for mark in marks[EMPTY + 1 :]
        )

    def find_absent(self, marks: CodeMatrix) -> Integers:
        """Return the indices of the examinees who marked none of the items in `marks`."""
        if isinstance(marks, DenseCodeMatrix):  # `max` avoids a temporary copy of the matrix
            return np.flatnonzero(marks.codes.max(axis=0, initial=0) <= self._max_unmarked_code)
        return np.flatnonzero(marks.count_by_examinee(self._max_unmarked_code + 1) == 0)

    def clear_absent(self, marks: CodeMatrix, sections: Iterable[Sequence[int]]) -> CodeMatrix:
        """Remove each section's cells for the examinees who are absent from that section."""
        for items in sections:
            marks = marks.clear_block(items, self.find_absent(marks.select(items)))
        return marks
