"""A code for each item and examinee, stored in space proportional to the response count.

Code 0 means that there is no cell: the examinee was not presented the item. A table has a row
for each item and a column for each code.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from examlens.psychometrics.data.arrays import Bools, Bytes, Floats, Integers, count_true

MAX_SPARSE_DENSITY = 0.2  # sparse storage is used below this proportion of nonzero cells
_TRANSLATE_MIN_EXAMINEES = 500
_MIN_ROW_LOOP_EXAMINEES = 1500  # with fewer, a call for each item costs more than it saves
_CELLS_IN_CACHE = 100_000
_BYTES_IN_CACHE = 400_000

Indices = Sequence[int] | Integers


class CodeMatrix(ABC):
    """Immutable. Codes take one byte, or two where an item has more than 256."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """(items, examinees)."""

    @staticmethod
    def from_entries(
        shape: tuple[int, int], item: Integers, examinee: Integers, code: Integers
    ) -> CodeMatrix:
        """Build a matrix from one entry per cell, in any order."""
        if len(code) >= MAX_SPARSE_DENSITY * shape[0] * shape[1]:
            codes = np.zeros(shape, dtype=code.dtype)
            codes[item, examinee] = code
            return DenseCodeMatrix(codes)
        matrix = sparse.csc_array((code, (item, examinee)), shape=shape)
        matrix.eliminate_zeros()
        return SparseCodeMatrix(matrix)

    @staticmethod
    def concatenate(parts: Sequence[CodeMatrix]) -> CodeMatrix:
        """Concatenate the examinees of `parts`, as dense or sparse by the overall density."""
        size = sum(part.shape[0] * part.shape[1] for part in parts)
        if sum(part.nonzero_count for part in parts) >= MAX_SPARSE_DENSITY * size:
            return DenseCodeMatrix(np.hstack([part.to_dense() for part in parts]))
        return SparseCodeMatrix(sparse.hstack([part.to_sparse() for part in parts], format="csc"))

    @property
    @abstractmethod
    def nonzero_count(self) -> int:
        """The number of nonzero cells."""

    @abstractmethod
    def to_dense(self) -> Integers:
        """Return the codes as (items, examinees). The caller must not modify them."""

    @abstractmethod
    def to_sparse(self) -> sparse.csc_array:
        """Return the codes as a CSC array of (items, examinees), with sorted indices."""

    @abstractmethod
    def select(self, items: Indices) -> CodeMatrix:
        """Select the rows `items`, in that order."""

    @abstractmethod
    def take(self, examinees: Indices | slice) -> CodeMatrix:
        """Select the columns `examinees`, in that order."""

    @abstractmethod
    def recode(self, table: Bytes) -> CodeMatrix:
        """Replace each code by its entry in `table`, whose first column must be 0."""

    @abstractmethod
    def clear_block(self, items: Indices, examinees: Integers) -> CodeMatrix:
        """Return a copy with code 0 for all of `examinees` on all of `items`."""

    @abstractmethod
    def clear_cells(self, item: Integers, examinee: Integers) -> CodeMatrix:
        """Return a copy with code 0 at each (`item`, `examinee`) index pair."""

    @abstractmethod
    def sum_by_examinee[T: np.generic](self, table: NDArray[T]) -> NDArray[T]:
        """Sum each examinee's entries in `table`, whose first column must be 0."""

    @abstractmethod
    def count_by_examinee(self, low: int, high: int | None = None) -> Integers:
        """Count each examinee's codes from `low`, which is at least 1, to `high` inclusive."""

    @abstractmethod
    def count_by_group(
        self, code_count: int, group: Integers, groups: int, weights: Floats | None = None
    ) -> Floats:
        """Count examinees as (items, code_count, groups). The count of code 0 is set to 0."""

    def count_codes(self, code_count: int) -> Integers:
        """Count examinees as (items, code_count), including code 0."""
        code_counts = self._count_nonzero_codes(code_count)
        code_counts[:, 0] = self.shape[1] - code_counts[:, 1:].sum(axis=1)
        return code_counts

    def _count_nonzero_codes(self, code_count: int) -> Integers:
        single_group = np.zeros(self.shape[1], dtype=np.intp)
        return self.count_by_group(code_count, single_group, 1)[..., 0].astype(np.int64)


@dataclass(frozen=True)
class DenseCodeMatrix(CodeMatrix):
    codes: Integers  # (items, examinees)

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[0], self.codes.shape[1]

    @property
    def nonzero_count(self) -> int:
        return int(np.count_nonzero(self.codes))

    def to_dense(self) -> Integers:
        return self.codes

    def to_sparse(self) -> sparse.csc_array:
        return sparse.csc_array(self.codes)

    def select(self, items: Indices) -> CodeMatrix:
        rows = np.asarray(items, dtype=np.intp)
        if len(rows) and (np.diff(rows) == 1).all():
            return DenseCodeMatrix(self.codes[rows[0] : rows[-1] + 1])
        return DenseCodeMatrix(self.codes[rows])

    def take(self, examinees: Indices | slice) -> CodeMatrix:
        if isinstance(examinees, slice):
            return DenseCodeMatrix(self.codes[:, examinees])
        return DenseCodeMatrix(self.codes.take(examinees, axis=1))

    def recode(self, table: Bytes) -> CodeMatrix:
        if not self._can_translate:
            return DenseCodeMatrix(_look_up(table, self.codes))
        recoded = np.empty(self.shape, dtype=np.uint8)
        for item, row in enumerate(table):
            recoded[item] = translate(self.codes[item], row[:256])
        return DenseCodeMatrix(recoded)

    def clear_block(self, items: Indices, examinees: Integers) -> CodeMatrix:
        return self.clear_cells(np.asarray(items, dtype=np.intp)[:, None], examinees)

    def clear_cells(self, item: Integers, examinee: Integers) -> CodeMatrix:
        if not self.codes[item, examinee].any():
            return self
        codes = self.codes.copy()
        codes[item, examinee] = 0
        return DenseCodeMatrix(codes)

    def sum_by_examinee[T: np.generic](self, table: NDArray[T]) -> NDArray[T]:
        if self._can_translate and _has_small_integers(table):
            return self._sum_as_bytes(table)
        total = np.empty(self.shape[1], dtype=table.dtype)
        step = max(_CELLS_IN_CACHE // max(len(table), 1), 1)
        for start in range(0, len(total), step):
            part = slice(start, start + step)
            total[part] = _look_up(table, self.codes[:, part]).sum(axis=0)
        return total

    def count_by_examinee(self, low: int, high: int | None = None) -> Integers:
        if high is None and self.codes.size and self.codes.min() >= low:
            return np.full(self.shape[1], self.shape[0])
        step = max(_BYTES_IN_CACHE // max(self.shape[0], 1), 4096)
        total = np.empty(self.shape[1], dtype=np.int64)
        for start in range(0, len(total), step):
            part = slice(start, start + step)
            total[part] = count_true(_is_in_range(self.codes[:, part], low, high), axis=0)
        return total

    def count_by_group(
        self, code_count: int, group: Integers, groups: int, weights: Floats | None = None
    ) -> Floats:
        if len(group) < _MIN_ROW_LOOP_EXAMINEES:
            rows = self.codes + code_count * np.arange(len(self.codes))[:, None]
            return _count_cells(
                (rows * groups + group).ravel(),
                None if weights is None else np.tile(weights, len(rows)),
                (len(rows), code_count, groups),
            )
        # One pass counts the joint codes of several items, if their table is small.
        max_joint_count = min(256, len(group) // (8 * max(groups, 1)))
        step = max((n for n in range(1, 9) if code_count**n <= max_joint_count), default=1)
        joint_count = code_count**step
        base = group.astype(np.intp) * joint_count
        table = np.empty((len(self.codes), code_count, groups))
        for start in range(0, len(table), step):
            joint_codes, *others = self.codes[start : start + step]
            for digit, row in enumerate(others, start=1):
                joint_codes = joint_codes + row * np.uint8(code_count**digit)
            counts = np.bincount(base + joint_codes, weights, minlength=groups * joint_count)
            for digit, item_table in enumerate(table[start : start + step]):
                by_digit = counts.reshape(
                    groups, code_count ** (step - digit - 1), code_count, code_count**digit
                )
                item_table[:] = np.einsum("ghcl->cg", by_digit)
        table[:, 0] = 0
        return table

    @property
    def _can_translate(self) -> bool:
        return self.shape[1] >= _TRANSLATE_MIN_EXAMINEES and self.codes.dtype == np.uint8

    def _sum_as_bytes[T: np.generic](self, table: NDArray[T]) -> NDArray[T]:
        """Sum `table` as bytes, offset to start at 0, to avoid 8-byte indices and terms."""
        lowest: Any = table.min()
        total = np.zeros(self.shape[1], dtype=np.uint32)
        for codes, row in zip(self.codes, (table - lowest).astype(np.uint8), strict=True):
            total += translate(codes, row[:256])
        summed: NDArray[T] = total.astype(table.dtype) + lowest * len(table)
        return summed

    def _count_nonzero_codes(self, code_count: int) -> Integers:
        if code_count > 16 or self.shape[1] < 2000:
            return super()._count_nonzero_codes(code_count)
        # For a few codes, comparing bytes is faster than casting each one to an index.
        counts = np.zeros((self.shape[0], code_count), dtype=np.int64)
        for row, row_counts in zip(self.codes, counts, strict=True):
            lowest, highest = int(row.min()), int(row.max())
            for code in range(lowest, highest):
                row_counts[code] = np.count_nonzero(row == code)
            row_counts[highest] = len(row) - row_counts.sum()
        return counts


@dataclass(frozen=True)
class SparseCodeMatrix(CodeMatrix):
    matrix: sparse.csc_array  # holds no zeros

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @property
    def nonzero_count(self) -> int:
        return int(self.matrix.nnz)

    @property
    def examinee_indices(self) -> Integers:
        """The examinee index of each cell, in the order of `matrix.data`."""
        return np.repeat(np.arange(self.shape[1], dtype=np.int32), np.diff(self.matrix.indptr))

    def to_dense(self) -> Integers:
        codes: Integers = self.matrix.toarray(order="C")
        return codes

    def to_sparse(self) -> sparse.csc_array:
        return self.matrix

    def select(self, items: Indices) -> CodeMatrix:
        if np.array_equal(items, np.arange(self.shape[0])):
            return self
        return SparseCodeMatrix(self.matrix[np.asarray(items, dtype=np.intp)].sorted_indices())

    def take(self, examinees: Indices | slice) -> CodeMatrix:
        return SparseCodeMatrix(self.matrix[:, np.arange(self.shape[1])[examinees]])

    def recode(self, table: Bytes) -> CodeMatrix:
        return self._replace_codes(table[self.matrix.indices, self.matrix.data])

    def clear_block(self, items: Indices, examinees: Integers) -> CodeMatrix:
        if not len(examinees):
            return self
        dropped = _build_mask(items, self.shape[0])[self.matrix.indices]
        dropped &= _build_mask(examinees, self.shape[1])[self.examinee_indices]
        return self._replace_codes(self.matrix.data * ~dropped)

    def clear_cells(self, item: Integers, examinee: Integers) -> CodeMatrix:
        flat_indices = self.examinee_indices.astype(np.int64) * self.shape[0] + self.matrix.indices
        codes = self.matrix.data.copy()
        codes[np.searchsorted(flat_indices, examinee.astype(np.int64) * self.shape[0] + item)] = 0
        return self._replace_codes(codes)

    def sum_by_examinee[T: np.generic](self, table: NDArray[T]) -> NDArray[T]:
        return self._sum_columns(table[self.matrix.indices, self.matrix.data], table.dtype)

    def count_by_examinee(self, low: int, high: int | None = None) -> Integers:
        return self._sum_columns(_is_in_range(self.matrix.data, low, high), np.dtype(np.int64))

    def count_by_group(
        self, code_count: int, group: Integers, groups: int, weights: Floats | None = None
    ) -> Floats:
        examinee = self.examinee_indices
        flat_index = (self.matrix.indices.astype(np.intp) * code_count + self.matrix.data) * groups
        flat_index += group[examinee]
        cell_weights = None if weights is None else weights[examinee]
        return _count_cells(flat_index, cell_weights, (self.shape[0], code_count, groups))

    def _replace_codes(self, codes: Integers) -> CodeMatrix:
        parts = codes, self.matrix.indices, self.matrix.indptr
        matrix = sparse.csc_array(parts, shape=self.shape, copy=not codes.all())
        if not codes.all():
            matrix.eliminate_zeros()
        return SparseCodeMatrix(matrix)

    def _sum_columns[T: np.generic](self, values: NDArray[Any], dtype: np.dtype[T]) -> NDArray[T]:
        starts, sums = self.matrix.indptr, np.zeros(self.shape[1], dtype=dtype)
        if len(nonempty_columns := np.flatnonzero(np.diff(starts))):
            sums[nonempty_columns] = np.add.reduceat(values, starts[nonempty_columns], dtype=dtype)
        return sums


def _count_cells(flat_indices: Integers, weights: Floats | None, shape: tuple[int, ...]) -> Floats:
    table = np.bincount(flat_indices, weights, math.prod(shape)).astype(float).reshape(shape)
    table[:, 0] = 0
    return table


def translate(codes: Integers, table: Bytes) -> Bytes:
    """Compute `table[codes]` for bytes, without NumPy's eightfold copy of the index array."""
    translated = codes.tobytes().translate(table.tobytes().ljust(256, b"\0"))
    return np.frombuffer(translated, dtype=np.uint8).reshape(codes.shape)


def _has_small_integers(table: NDArray[Any]) -> bool:
    if not table.size or table.dtype not in (np.int64, np.float64):
        return False
    return bool(np.abs(table).max() < 128 and (table % 1 == 0).all())


def _look_up[T: np.generic](table: NDArray[T], codes: Integers) -> NDArray[T]:
    values: NDArray[T] = table.take(codes + table.shape[1] * np.arange(len(table))[:, None])
    return values


def _is_in_range(codes: Integers, low: int, high: int | None) -> Bools:
    mask: Bools = codes == low if high == low else codes >= low
    return mask if high in (None, low) else mask & (codes <= high)


def _build_mask(indices: Indices, size: int) -> Bools:
    mask = np.zeros(size, dtype=bool)
    mask[np.asarray(indices, dtype=np.intp)] = True
    return mask
