"""One code for each choice on all right/wrong items, so that booklets can be compared."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from examlens.exams.exam import Booklets, Exam
from examlens.exams.marking import Marking
from examlens.exams.marks import split_booklet_mark
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.models.definitions import WRONG


@dataclass(frozen=True)
class ChoiceCodes:
    """Code 0 is no choice: a blank, or any mark on an item that is not compared."""

    names: list[str]
    table: Integers  # (items + 1, marks); the last row is for a position past a booklet's end
    compared: Bools  # (items + 1,)

    @classmethod
    def from_marking(cls, marking: Marking) -> ChoiceCodes:
        """Encode the choices. Ratings and constructed responses are excluded, since they can be
        neither guessed nor marked by position."""
        compared = [
            item.kind in ("choice", None) and not (item.annulled or item.has_partial_credit)
            for item in marking.items
        ]
        codes = {"": 0}
        table = np.zeros((len(compared) + 1, marking.outcome.shape[1]), dtype=np.intp)
        # An annulled item has no key, but its marks may match another booklet's key.
        for item_index, item in enumerate(marking.items):
            if compared[item_index] or (item.annulled and item.kind in ("choice", None)):
                for mark in np.flatnonzero(marking.outcome[item_index] >= WRONG).tolist():
                    name = marking.marks[item_index][mark]
                    name = split_booklet_mark(name)[1] if item.booklet_keys else name
                    table[item_index, mark] = codes.setdefault(name, len(codes))
        return cls(list(codes), table, np.array([*compared, False]))


def iter_marks_by_position(
    exam: Exam, booklets: Booklets, items: Integers
) -> Iterator[tuple[Integers, Integers, Integers]]:
    """Yield, per chunk, the indices of the examinees with a booklet, their booklet indices, and
    their marks of shape (examinees, positions)."""
    booklet_indices: dict[str | None, int] = {
        name: index for index, name in enumerate(booklets.items)
    }
    chunks = (
        exam.iter_attribute(booklets.attribute or ""),
        exam.iter_marks(range(len(exam.contents.tally))),
    )
    for names, marks in zip(*chunks, strict=True):
        booklet = np.array([booklet_indices.get(name, -1) for name in names])
        examinee_indices = np.flatnonzero(booklet >= 0)
        yield (
            examinee_indices,
            booklet[examinee_indices],
            _gather_marks(marks, items[booklet[examinee_indices]], examinee_indices),
        )


def _gather_marks(marks: CodeMatrix, items: Integers, examinee_indices: Integers) -> Integers:
    if not len(examinee_indices):
        return items
    source = marks.codes if isinstance(marks, DenseCodeMatrix) else marks.to_sparse()
    gathered = source[items.ravel(), examinee_indices.repeat(items.shape[1])]
    return np.where(items < 0, 0, gathered.reshape(items.shape))
