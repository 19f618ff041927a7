"""Find a move of up to four swaps that reduces the deviation of one form, or of two together.

A swap changes a form's residual by the difference of two items' values. Good moves are swaps
whose differences sum to about minus the residual. They are found by meeting in the middle: a k-d
tree pairs the swaps that nearly cancel, and a second one pairs those pairs. Lists of n entries so
cover the best of about n⁴ moves in O(n log n) time, as in Wagner's (2002) generalized birthday
algorithm.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from scipy.spatial import KDTree

from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.state import NO_ITEM, SearchState
from examlens.psychometrics.data.arrays import Bools, Floats, Integers

MIN_IMPROVEMENT = 1e-9
_MAX_SWAPS = 1500
_PAIR_COUNT = 4000
_MAX_CHECKED_MOVES = 400
_MAX_AXES, _REDUCED_AXES = 8, 6


def _select_axes(changes: Floats, residual: Floats) -> Integers:
    """The dimensions to index. A k-d tree is slow in many, and neighboring targets are correlated.

    Pivoted QR picks those that best predict the others, preferring those with a large residual.
    """
    if len(residual) <= _MAX_AXES:
        return np.arange(len(residual))
    weights = 0.3 + np.abs(residual) / (np.abs(residual).max() + MIN_IMPROVEMENT)
    pivots: Integers = qr(changes * weights, mode="r", pivoting=True)[-1]
    return pivots[:_REDUCED_AXES]


@dataclass(frozen=True)
class Neighborhood:
    """Feasible swaps on one form or two. An exchange is a swap with an entry for both forms."""

    state: SearchState
    form_indices: list[int]
    swaps: Integers  # (swaps, forms, 2): the removed and the added item, or NO_ITEM

    def apply_best_move(self, budget: Budget, effort: float) -> bool:
        """Return whether the deviation fell. `effort` scales the lists; 0 tries single swaps."""
        residual = self.state.residuals[self.form_indices].ravel()
        limit = np.abs(residual).max() - MIN_IMPROVEMENT
        changes = self._compute_changes(self.swaps)
        deviations = np.abs(changes + residual).max(axis=1)
        budget.add_work(100 + changes.size * 0.04)
        if not len(deviations):
            return False
        if not effort:
            index = deviations.argmin()
            return bool(deviations[index] < limit) and self._apply_move(self.swaps[index, None])
        selected = np.argsort(deviations)[: int(_MAX_SWAPS * effort)]
        swaps = np.concatenate([np.full_like(self.swaps[:1], NO_ITEM), self.swaps[selected]])
        axes = _select_axes(changes[selected], residual)
        pairs = self._list_pairs(swaps, axes, int(_PAIR_COUNT * effort))
        changes = self._compute_changes(pairs).sum(axis=1)
        budget.add_work(1500 + len(pairs) * (1.2 + 0.5 * len(axes) + 0.2 * len(residual)))
        distances, matches = KDTree(changes[:, axes], balanced_tree=False).query(
            (-residual - changes)[:, axes], k=2, p=np.inf, distance_upper_bound=limit
        )
        has_match = np.isfinite(distances)
        first, second = np.nonzero(has_match)[0], matches[has_match]
        deviations = np.abs(residual + changes[first] + changes[second]).max(axis=1)
        best = np.argsort(deviations)[:_MAX_CHECKED_MOVES]
        best = best[deviations[best] < limit]
        moves = np.concatenate([pairs[first[best]], pairs[second[best]]], axis=1)
        return any(self._apply_move(move) for move in moves[self._check_moves(moves)])

    def _list_pairs(self, swaps: Integers, axes: Integers, pair_count: int) -> Integers:
        """(pairs, 2, forms, 2): each swap alone, and with the swaps that most nearly cancel it."""
        changes, swap_count = self._compute_changes(swaps)[:, axes], len(swaps)
        neighbor_count = min(swap_count, max(1, pair_count // swap_count))
        _, matches = KDTree(changes, balanced_tree=False).query(
            -changes, k=neighbor_count, p=np.inf, eps=1.0
        )
        first = np.arange(swap_count).repeat(neighbor_count)
        low, high = np.minimum(first, matches.ravel()), np.maximum(first, matches.ravel())
        codes = np.union1d(low * swap_count + high, np.arange(swap_count))  # swap 0 is empty
        pairs = swaps[np.column_stack(np.divmod(codes, swap_count))]
        return pairs[self._check_moves(pairs)]

    def _compute_changes(self, swaps: Integers) -> Floats:
        """The changes of the forms' residuals, concatenated along the last axis."""
        values = self.state.values
        changes: Floats = values.take(swaps[..., 1], axis=0) - values.take(swaps[..., 0], axis=0)
        return changes.reshape(*swaps.shape[:-2], len(self.form_indices) * values.shape[1])

    def _check_moves(self, moves: Integers) -> Bools:
        is_feasible = np.ones(len(moves), dtype=bool)
        for position, form_index in enumerate(self.form_indices):
            removed, added = moves[:, :, position, 0], moves[:, :, position, 1]
            partner = self.form_indices[position - 1]
            is_feasible &= self.state.check_moves(form_index, removed, added, partner)
        return is_feasible

    def _apply_move(self, move: Integers) -> bool:
        """Undo the move if the two forms then overlap too much, which no earlier check covers."""
        snapshot = self.state.take_snapshot()
        for position, form_index in enumerate(self.form_indices):
            self.state.swap_items(form_index, move[:, position, 0], move[:, position, 1])
        if self.state.violations.any():
            self.state.restore_snapshot(snapshot)
            return False
        return True
