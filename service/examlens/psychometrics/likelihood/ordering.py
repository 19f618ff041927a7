"""Orders examinees by their responses, so that no sum or sample depends on the order of rows."""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from examlens.psychometrics.data.arrays import Bytes, Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.data.threads import map_in_threads
from examlens.psychometrics.models.definitions import CORRECT, HIGHEST_RESPONSE, NOT_PRESENTED

MIN_FORM_EXAMINEES = 200  # rarer item sets are pooled, since each block has a fixed overhead
_MIN_PACKED_GATHER_EXAMINEES = 20_000
_CODE_COUNT = HIGHEST_RESPONSE + 1
# 2⁶⁴ over the golden ratio, as in Knuth's multiplicative hash.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def sort_by_content(cells: CodeMatrix, examinees: Integers, weights: Floats | None) -> Integers:
    """Sort `examinees`, which are ascending, by their responses and weights."""
    if len(examinees) < 2:
        return examinees
    hashes = _hash_examinees(cells)
    if is_subset := len(examinees) < len(hashes):
        hashes = hashes[examinees]
    order = _argsort_hashes(hashes) if weights is None else np.lexsort((weights[examinees], hashes))
    return examinees[order] if is_subset else order


def group_by_form(
    cells: CodeMatrix, order: Integers, lengths: Integers, groups: Integers | None
) -> list[Integers]:
    """Partition examinees by group and set of presented items, pooling the rare sets."""
    if len(order) < 2:
        return [order] if len(order) else []
    form = np.zeros(len(order), dtype=np.intp)
    if lengths.min() < cells.shape[0]:
        # Only those who lack an item are compared, since they are often few.
        partial = np.flatnonzero((lengths > 0) & (lengths < cells.shape[0]))
        partial_cells = cells if len(partial) == len(lengths) else cells.take(partial)
        form_by_examinee = np.zeros(len(lengths), dtype=np.intp)
        form_by_examinee[partial] = 1 + _index_item_sets(partial_cells)
        form = form_by_examinee[order]
        sizes = np.bincount(form)
        form[(sizes < MIN_FORM_EXAMINEES)[form]] = len(sizes)  # one more number, for all of them
    if groups is not None:
        # Each group gets a separate range of form indices.
        form += (form.max() + 1) * groups[order].astype(np.intp)
    if not form.any():
        return [order]
    form = form.astype(np.min_scalar_type(form.max()))  # which NumPy sorts by radix
    by_form = np.argsort(form, kind="stable")
    return np.split(order[by_form], np.flatnonzero(np.diff(form[by_form])) + 1)


def _index_item_sets(cells: CodeMatrix) -> Integers:
    """Number each examinee's set of presented items, independently of the order of rows."""
    if not cells.shape[1]:
        return np.zeros(0, dtype=np.intp)
    is_presented = np.tile(np.arange(_CODE_COUNT) != NOT_PRESENTED, (cells.shape[0], 1))
    hashes = _hash_examinees(cells.recode(is_presented.view(np.uint8)))
    return np.unique(hashes, return_inverse=True)[1]


def gather_examinees(cells: CodeMatrix, examinees: Integers) -> CodeMatrix:
    """Return `cells.take(examinees)`. Packing several codes into a byte saves random reads."""
    if len(examinees) == cells.shape[1] and (examinees[:-1] < examinees[1:]).all():
        return cells
    is_most = 2 * len(examinees) > max(cells.shape[1], _MIN_PACKED_GATHER_EXAMINEES)
    if not (is_most and isinstance(cells, DenseCodeMatrix) and cells.codes.dtype == np.uint8):
        return cells.take(examinees)
    bit_count = _count_code_bits(cells.codes)
    gathered = np.empty((cells.shape[0], len(examinees)), dtype=np.uint8)

    def gather_rows(rows: slice) -> None:
        packed = _pack_rows(cells.codes[rows], bit_count).take(examinees)
        for row in gathered[rows]:
            np.bitwise_and(packed, np.uint8(2**bit_count - 1), out=row)
            packed >>= bit_count

    list(map_in_threads(gather_rows, list(_iter_byte_rows(len(gathered), bit_count))))
    return DenseCodeMatrix(gathered)


def _count_code_bits(codes: Integers) -> int:
    return 2 if codes.max() <= CORRECT else 4


def _iter_byte_rows(row_count: int, bit_count: int) -> Iterator[slice]:
    """Yield the slices of rows whose codes fit into one byte."""
    step = 8 // bit_count
    return (slice(start, start + step) for start in range(0, row_count, step))


def _pack_rows(rows: Integers, bit_count: int) -> Bytes:
    packed: Bytes = rows[0].astype(np.uint8)
    for index, row in enumerate(rows[1:], start=1):
        packed += row.astype(np.uint8, copy=False) * np.uint8(2 ** (bit_count * index))
    return packed


def _hash_examinees(cells: CodeMatrix) -> Integers:
    """Compute a 64-bit hash of each examinee's codes, which must be below 16."""
    if not isinstance(cells, DenseCodeMatrix):
        table = np.random.default_rng(0).integers(
            2**63, size=(cells.shape[0], _CODE_COUNT), dtype=np.uint64
        )
        return cells.sum_by_examinee(table)  # tabulation hashing: a random number for each answer
    bit_count, hashes = _count_code_bits(cells.codes), np.zeros(cells.shape[1], dtype=np.uint64)
    word = np.zeros((len(hashes), 4), dtype=np.uint8)
    for word_rows in batched(_iter_byte_rows(cells.shape[0], bit_count), 4, strict=False):
        for column, rows in zip(word.T, word_rows, strict=False):
            column[:] = _pack_rows(cells.codes[rows], bit_count)
        hashes += word.view("<u4")[:, 0]
        hashes *= _HASH_MULTIPLIER
    return hashes


def _argsort_hashes(hashes: Integers) -> Integers:
    """Sort with each index in the low bits of its hash, which is several times faster."""
    index_mask = np.uint64(2 ** len(hashes).bit_length() - 1)
    keys = hashes & ~index_mask | np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    order = (keys & index_mask).astype(np.intp)
    sorted_hashes = hashes[order]
    if (sorted_hashes[1:] < sorted_hashes[:-1]).any():  # two hashes differ only in the low bits
        return np.asarray(order[np.argsort(sorted_hashes, kind="stable")])
    return np.asarray(order)
