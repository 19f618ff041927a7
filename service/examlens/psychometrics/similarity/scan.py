"""Every pair's T = Σ (x − p)·(x′ − p′) and its variance, as matrix products in blocks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.similarity.choice_curves import ChoiceCurves

MIN_EXCESS = 4.0  # of T: two or three rare answers in common are insufficient evidence
MAX_CANDIDATES = 100_000
BLOCK = 1024  # examinees on each side of a product
_BATCH_SIZE = 256  # examinees in small groups that are taken together; their rows stay in the cache


@dataclass(frozen=True)
class CandidatePairs:
    pairs: Integers  # (pairs, 2), the lower index first
    z: Floats

    @classmethod
    def merge_top(cls, parts: Sequence[CandidatePairs]) -> CandidatePairs:
        pairs = np.concatenate([np.empty((0, 2), np.intp), *(part.pairs for part in parts)])
        z = np.concatenate([np.empty(0), *(part.z for part in parts)])
        top_indices = np.sort(np.argsort(-z, kind="stable")[:MAX_CANDIDATES])
        return cls(pairs[top_indices], z[top_indices])


@dataclass(frozen=True)
class _Rows:
    """Of a run of examinees, by group: (groups, members, columns)."""

    start: int
    residuals: Floats
    variance_factors: Floats


def count_pairs(group_sizes: Integers) -> int:
    sizes = group_sizes.astype(np.int64)
    return int((sizes * (sizes - 1) // 2).sum())


def compute_critical_z(error_rate: float, group_sizes: Integers) -> float:
    """Compute the z that would be significant among all these pairs if T were normal."""
    return max(-float(ndtri(error_rate / count_pairs(group_sizes))), 0)


@dataclass(frozen=True)
class PairScan:
    curves: ChoiceCurves
    answers: CodeMatrix
    level: Integers
    critical_z: float

    def find_candidates(
        self, group_sizes: Integers, progress: Callable[[float], None] = lambda fraction: None
    ) -> CandidatePairs:
        """Find the pairs that reach `critical_z`. Each group's examinees must be contiguous.

        It is fastest if groups of equal size are adjacent.
        """
        candidates: list[CandidatePairs] = []
        candidate_count, compared_count, total = 0, 0, count_pairs(group_sizes)
        for left, right in self._iter_block_pairs(group_sizes):
            candidates.append(self._compare(left, right))
            candidate_count += len(candidates[-1].z)
            if candidate_count > 2 * MAX_CANDIDATES:
                candidates, candidate_count = [CandidatePairs.merge_top(candidates)], MAX_CANDIDATES
            groups, size = left.residuals.shape[:2]
            compared_count += groups * size * (size - 1) // 2 if left is right else size * BLOCK
            progress(compared_count / total)
        return CandidatePairs.merge_top(candidates)

    def _iter_block_pairs(self, group_sizes: Integers) -> Iterator[tuple[_Rows, _Rows]]:
        start = 0
        for equal_sizes in np.split(group_sizes, np.flatnonzero(np.diff(group_sizes)) + 1):
            stop, size = start + int(equal_sizes.sum()), int(equal_sizes.max(initial=0))
            if size > BLOCK:
                for first in range(start, stop, size):
                    yield from self._iter_group_block_pairs(first, first + size)
            elif size > 1:
                step = max(_BATCH_SIZE // size, 1) * size
                for first in range(start, stop, step):
                    last = min(first + step, stop)
                    rows = self._build_rows(first, last, groups=(last - first) // size)
                    yield rows, rows
            start = stop

    def _iter_group_block_pairs(self, start: int, stop: int) -> Iterator[tuple[_Rows, _Rows]]:
        """Yield pairs of blocks, rebuilt for each product so that memory use stays bounded."""
        for first in range(start, stop, BLOCK):
            rows = self._build_rows(first, min(first + BLOCK, stop))
            yield rows, rows
            for previous_start in range(start, first, BLOCK):
                yield rows, self._build_rows(previous_start, previous_start + BLOCK)

    def _build_rows(self, start: int, stop: int, groups: int = 1) -> _Rows:
        answers, level = self.answers.take(slice(start, stop)).to_dense(), self.level[start:stop]
        shape = groups, (stop - start) // groups, -1
        return _Rows(
            start,
            self.curves.compute_residuals(answers, level).reshape(shape),
            self.curves.compute_variance_factors(answers, level).reshape(shape),
        )

    def _compare(self, left: _Rows, right: _Rows) -> CandidatePairs:
        """Compare `left` with `right`: the same examinees, or earlier ones of the same group."""
        excess = left.residuals @ right.residuals.mT
        variance = left.variance_factors @ right.variance_factors.mT
        large = (excess >= MIN_EXCESS) & (excess * excess >= self.critical_z**2 * variance)
        group, row, column = np.unravel_index(np.flatnonzero(large), large.shape)
        z = excess[group, row, column] / np.sqrt(variance[group, row, column].clip(1e-6))
        group_offset = group * large.shape[1]
        pairs = np.column_stack(
            [right.start + group_offset + column, left.start + group_offset + row]
        )
        is_ordered = pairs[:, 0] < pairs[:, 1]
        return CandidatePairs(pairs[is_ordered], z[is_ordered])
