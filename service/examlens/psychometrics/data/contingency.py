"""Sparse counts of examinees by item, code and group."""

from typing import NamedTuple

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix

_MAX_DENSE_TABLE_SIZE = 4_000_000  # entries


class Contingency(NamedTuple):
    """Nonzero counts, sorted by item, code and group. There is at most one per response."""

    item: Integers
    code: Integers
    group: Integers
    examinees: Floats

    @classmethod
    def from_codes(
        cls, cells: CodeMatrix, code_count: int, group: Integers, groups: int
    ) -> Contingency:
        """Count `cells`, given that codes < `code_count` and `group` < `groups`."""
        items, examinees = cells.shape
        flat_indices: Integers  # into the flattened table of (items, code_count, groups)
        if items * code_count * groups <= min(_MAX_DENSE_TABLE_SIZE, 4 * items * examinees):
            table = cells.count_by_group(code_count, group, groups).ravel()
            flat_indices = np.flatnonzero(table > 0)
            counts = table[flat_indices]
        elif isinstance(cells, DenseCodeMatrix):
            flat_indices, counts = _count_by_row(cells.codes, code_count, group, groups)
        else:
            matrix = cells.to_sparse()
            keys = (matrix.indices.astype(np.int64) * code_count + matrix.data) * groups
            keys += np.repeat(group, np.diff(matrix.indptr))
            flat_indices, key_counts = np.unique(keys, return_counts=True)
            counts = key_counts.astype(float)
        row = flat_indices // groups
        item = row // code_count
        return cls(item, row - item * code_count, flat_indices - row * groups, counts)


def _count_by_row(
    codes: Integers, code_count: int, group: Integers, groups: int
) -> tuple[Integers, Floats]:
    """Count one item at a time, so that one with thousands of codes does not widen every table."""
    flat_indices, counts = [], []
    for item, row in enumerate(codes):
        keys = row.astype(np.int64) * groups + group
        if int(row.max(initial=0)) * groups <= 4 * len(row):
            table = np.bincount(keys)
            unique_keys = np.flatnonzero(table)
            key_counts = table[unique_keys]
        else:
            unique_keys, key_counts = np.unique(keys, return_counts=True)
        presented = unique_keys >= groups  # the keys below are those of code 0
        flat_indices.append(unique_keys[presented] + item * code_count * groups)
        counts.append(key_counts[presented])
    return np.concatenate(flat_indices), np.concatenate(counts).astype(float)


def sum_by_index(index: Integers, values: Floats, size: int) -> Floats:
    """Sum `values` by `index` into an array of shape (size,)."""
    return np.bincount(index, values, size).astype(float, copy=False)
