"""The interface to an exam's answer sheets, in memory or in storage."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import Protocol

import numpy as np

from examlens.core.documents import Document
from examlens.core.errors import build_field_error, truncate
from examlens.exams.ratings import RatingTable
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix

CHUNK_SIZE = 2048  # examinees
_BATCH_CELLS = 8_000_000

Texts = list[str | None]


class Booklets(Document):
    attribute: str | None
    """The attribute that holds each examinee's booklet; null where all had the same one."""
    items: dict[str, list[int]]
    """For each booklet, the indices of its items in position order."""
    by_position: bool = True
    """Whether the answers were uploaded by position, so that a booklet mix-up is possible."""


class Contents(Document):
    """Metadata and mark counts of the answer sheets. It is independent of the key."""

    examinee_count: int
    absent_count: int
    marks: list[str]
    """The shared mark list. An answer is stored as an index into it, or into `own_marks`."""
    own_marks: dict[int, list[str]] = {}
    """By item index, the mark lists of items that have their own. Like `marks`, each begins with
    the fixed marks and the not-presented codes."""
    tally: list[list[int]]
    """For each item, the number of examinees who gave each mark."""
    attributes: list[str]
    booklets: Booklets | None
    data_hash: str
    adjustment_denominator: int | None = None
    """A common denominator of the attribute `score_adjustment`; null if no score is adjusted."""
    rater_items: list[int] = []
    """The indices of the items that have ratings. A mark on one is the mean of its ratings."""
    erased_count: int = 0
    """An erased examinee leaves an empty sheet without an id, which the other counts include."""

    @property
    def unerased_count(self) -> int:
        return self.examinee_count - self.erased_count

    @property
    def unerased_absent_count(self) -> int:
        return self.absent_count - self.erased_count

    def count_answers(self, items: Iterable[int]) -> int:
        """Count the answers to `items`, including blanks."""
        # An item's first count is of the examinees who were not presented it.
        return sum(sum(self.tally[item_index][1:]) for item_index in items)

    def format_unknown_attribute(self, name: str) -> str:
        attribute_list = ", ".join(map(truncate, self.attributes)) or "none"
        return f"there is no such attribute as '{truncate(name)}'; the dataset has {attribute_list}"

    def check_attribute(self, name: str, field: str) -> None:
        """Raise an `InputError` on `field` if the dataset has no attribute `name`."""
        if name not in self.attributes:
            raise build_field_error(field, self.format_unknown_attribute(name))

    def get_mark_counts(self) -> Integers:
        """Return the (items, marks) counts, zero-padded past the end of an item's mark list."""
        table = np.zeros((len(self.tally), max(len(self.marks), *map(len, self.tally))), np.int64)
        for row, counts in zip(table, self.tally, strict=True):
            row[: len(counts)] = counts
        return table


class Exam(Protocol):
    """Each method yields the examinees in order, in chunks of `CHUNK_SIZE`."""

    @property
    def contents(self) -> Contents: ...

    def iter_marks(self, items: Sequence[int]) -> Iterator[CodeMatrix]: ...

    def iter_examinee_ids(self) -> Iterator[list[str]]: ...

    def iter_attribute(self, name: str) -> Iterator[Texts]: ...

    def iter_ratings(self) -> Iterator[RatingTable]:
        """Only for an exam with `rater_items`. Examinee indices are relative to the chunk."""


def build_position_table(orders: Collection[Sequence[int]]) -> Integers:
    """Return (booklets, positions) item indices, with -1 past the end of a booklet."""
    items = np.full((len(orders), max(map(len, orders))), -1, dtype=np.int32)
    for row, order in zip(items, orders, strict=True):
        row[: len(order)] = order
    return items


def gather_marks(exam: Exam, items: Sequence[int]) -> CodeMatrix:
    return CodeMatrix.concatenate(list(exam.iter_marks(items)))


def gather_ratings(exam: Exam) -> RatingTable:
    return RatingTable.from_chunks(exam.iter_ratings(), CHUNK_SIZE)


def iter_mark_batches(exam: Exam, items: Sequence[int]) -> Iterator[CodeMatrix]:
    """Yield several chunks at a time, which amortizes the overhead of per-item loops."""
    chunks, size = exam.iter_marks(items), max(_BATCH_CELLS // (CHUNK_SIZE * len(items)), 1)
    for batch in batched(chunks, size, strict=False):
        yield CodeMatrix.concatenate(batch)


def iter_presentation_orders(exam: Exam) -> Iterator[tuple[list[int], Integers]]:
    """Yield each distinct item order, with the indices of the examinees who received it."""
    booklets, all_examinees = exam.contents.booklets, np.arange(exam.contents.examinee_count)
    if not booklets:
        yield list(range(len(exam.contents.tally))), all_examinees
    elif not booklets.attribute:
        yield next(iter(booklets.items.values())), all_examinees
    else:
        booklet_indices: dict[str | None, int] = {name: n for n, name in enumerate(booklets.items)}
        names = chain.from_iterable(exam.iter_attribute(booklets.attribute))
        booklet = np.fromiter(
            (booklet_indices.get(name, len(booklet_indices)) for name in names), dtype=np.intp
        )
        ends = np.bincount(booklet, minlength=len(booklet_indices)).cumsum()
        members = np.split(np.argsort(booklet, kind="stable"), ends)
        yield from zip(booklets.items.values(), members, strict=False)
