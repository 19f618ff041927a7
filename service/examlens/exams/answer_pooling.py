"""Merges the rare answers of text and numeric items, so that they widen no table.

A `Marking` and every table of mark counts are as wide as the longest mark list. An analysis needs a
rare answer's outcome and credit, but not its text, so those with equal values can share one code.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from examlens.exams.exam import Contents, Exam, Texts
from examlens.exams.mark_evaluation import MarkValue, evaluate_marks
from examlens.exams.ratings import RatingTable
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix, SparseCodeMatrix
from examlens.psychometrics.models.definitions import WRONG

MIN_COMMON_ANSWER_COUNT = 5  # an answer that this many examinees gave is never pooled
# For each value, this many of the most frequent answers are never pooled. It exceeds the number
# that item statistics list, and that the similarity screen compares.
_KEPT_ANSWER_COUNT = 32
_MAX_BYTE_CODES = 256  # an item with no more marks is not pooled


class PooledMark(str):
    """Stands for `answer_count` distinct answers. Its text is one of them, with their value."""

    answer_count: int

    def __new__(cls, text: str, answer_count: int = 1) -> Self:
        mark = super().__new__(cls, text)
        mark.answer_count = answer_count
        return mark


@dataclass(frozen=True)
class AnswerPooling:
    """A recoding of an exam's marks. It is valid only under the scheme that it was built for."""

    contents: Contents  # with the pooled mark lists and counts
    code_maps: Mapping[int, Integers]  # by the index of a pooled item: each stored code's new code

    @classmethod
    def from_contents(cls, contents: Contents, scheme: Scheme) -> AnswerPooling:
        item_marks, tally, code_maps = dict(contents.own_marks), list(contents.tally), {}
        for index, marks in contents.own_marks.items():
            item = scheme.items[index]
            if item.is_constructed_response and len(marks) > _MAX_BYTE_CODES:
                values = evaluate_marks(item, marks, scheme.rules, allows_multiple=False)
                counts = np.array(tally[index])
                item_marks[index], code_maps[index] = _pool_marks(marks, values, counts)
                tally[index] = np.bincount(code_maps[index], counts).astype(np.int64).tolist()
        return cls(contents.model_copy(update={"own_marks": item_marks, "tally": tally}), code_maps)

    def apply(self, exam: Exam) -> Exam:
        """Return a view of `exam`, which has the same mark lists, and may be a shard."""
        if not self.code_maps:
            return exam
        update = {"own_marks": self.contents.own_marks, "tally": self.contents.tally}
        return _PooledExam(exam, self, exam.contents.model_copy(update=update))

    def recode(self, marks: CodeMatrix, items: Sequence[int] | None = None) -> CodeMatrix:
        """`items` has the item index of each row of `marks`. By default, it has all items."""
        if not self.code_maps:
            return marks
        items = range(marks.shape[0]) if items is None else items
        row_maps = {
            row: self.code_maps[item] for row, item in enumerate(items) if item in self.code_maps
        }
        code_count = max(len(self.contents.tally[item]) for item in items)
        code_type = np.uint8 if code_count <= _MAX_BYTE_CODES else np.uint16
        if isinstance(marks, SparseCodeMatrix):
            matrix = marks.matrix
            codes = matrix.data.astype(code_type)
            for row, code_map in row_maps.items():
                is_in_row = matrix.indices == row
                codes[is_in_row] = code_map[matrix.data[is_in_row]]
            parts = codes, matrix.indices, matrix.indptr
            return SparseCodeMatrix(sparse.csc_array(parts, shape=matrix.shape))
        stored_codes = marks.to_dense()
        dense_codes: NDArray[Any] = stored_codes.astype(code_type)
        for row, code_map in row_maps.items():
            dense_codes[row] = code_map[stored_codes[row]]
        return DenseCodeMatrix(dense_codes)


@dataclass(frozen=True)
class _PooledExam:
    source: Exam
    pooling: AnswerPooling
    contents: Contents

    def iter_marks(self, items: Sequence[int]) -> Iterator[CodeMatrix]:
        return (self.pooling.recode(marks, items) for marks in self.source.iter_marks(items))

    def iter_examinee_ids(self) -> Iterator[list[str]]:
        return self.source.iter_examinee_ids()

    def iter_attribute(self, name: str) -> Iterator[Texts]:
        return self.source.iter_attribute(name)

    def iter_ratings(self) -> Iterator[RatingTable]:
        return self.source.iter_ratings()


def _pool_marks(
    marks: Sequence[str], values: Sequence[MarkValue], counts: Integers
) -> tuple[list[str], Integers]:
    """Return the new mark list, and each code's index in it. The kept marks stay in order."""
    codes_by_value = defaultdict[MarkValue, list[int]](list)
    for code in np.argsort(-counts, kind="stable").tolist():
        if values[code].outcome >= WRONG:
            codes_by_value[values[code]].append(code)
    tails = (np.array(codes[_KEPT_ANSWER_COUNT:], np.intp) for codes in codes_by_value.values())
    pools = [pool for tail in tails if len(pool := tail[counts[tail] < MIN_COMMON_ANSWER_COUNT])]
    is_kept = np.ones(len(marks), dtype=bool)
    for pool in pools:
        is_kept[pool] = False
    code_map = is_kept.cumsum() - 1
    pooled_marks = [marks[code] for code in np.flatnonzero(is_kept).tolist()]
    for pool in pools:
        code_map[pool] = len(pooled_marks)
        pooled_marks.append(PooledMark(marks[pool[0]], int(np.count_nonzero(counts[pool]))))
    return pooled_marks, code_map
