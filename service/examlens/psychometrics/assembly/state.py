"""The forms during the local search, and the effect of swaps on their constraints.

An optional row is active or inactive in each form. Given that, every constraint is a pair of bounds
on a sum, and a form's violation is the total distance of its sums from their bounds.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from examlens.psychometrics.assembly.problem import FEASIBILITY_TOLERANCE, Blueprint, Objective
from examlens.psychometrics.data.arrays import Bools, Floats, Integers

NO_ITEM = -1  # pads a move; the arrays indexed by item end with a row of zeros for it


@dataclass(frozen=True)
class Snapshot:
    forms: Integers  # (forms, item_count)
    is_active: Bools  # (forms, rows)


def compute_excess(sums: Floats, lower: Floats, upper: Floats) -> Floats:
    excess: Floats = np.maximum(lower - sums, sums - upper)
    excess[excess < FEASIBILITY_TOLERANCE / 2] = 0
    return excess


class SearchState:
    def __init__(self, blueprint: Blueprint, objective: Objective, start: Snapshot) -> None:
        self.rows, self.targets = blueprint.rows, objective.targets
        self.form_count, self.item_count = start.forms.shape
        self.max_overlap = (
            self.item_count if blueprint.max_overlap is None else blueprint.max_overlap
        )
        self.values = np.vstack([objective.values, np.zeros(len(self.targets))])
        row_count = len(self.rows.lower)
        self.weights = sparse.vstack(
            [self.rows.weights, sparse.csr_array((1, row_count))], format="csr"
        )
        self._weighted_rows = np.unique(self.weights.indices[self.weights.data != 1])
        self._dense_weights = self.weights[:, self._weighted_rows].toarray()

        self.forms, self.is_active = start.forms.copy(), start.is_active.copy()
        self.membership = np.zeros((self.form_count, len(self.values)), dtype=bool)
        self.overlaps = np.zeros((self.form_count, self.form_count), dtype=np.intp)  # diagonal 0
        self.sums, self.lower, self.upper = np.zeros((3, self.form_count, row_count))
        self.residuals = np.zeros((self.form_count, len(self.targets)))
        self._row_violations = np.zeros(self.form_count)
        for form_index in range(self.form_count):
            self.refresh_form(form_index)

    @property
    def deviations(self) -> Floats:
        deviations: Floats = np.abs(self.residuals).max(axis=1)
        return deviations

    @property
    def violations(self) -> Floats:
        excess_overlap = np.maximum(self.overlaps - self.max_overlap, 0).sum(axis=1)
        violations: Floats = self._row_violations + excess_overlap
        return violations

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self.forms.copy(), self.is_active.copy())

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        has_changed = (self.forms != snapshot.forms).any(axis=1)
        has_changed |= (self.is_active != snapshot.is_active).any(axis=1)
        self.forms[:], self.is_active[:] = snapshot.forms, snapshot.is_active
        for form_index in np.flatnonzero(has_changed).tolist():
            self.refresh_form(form_index)

    def swap_items(self, form_index: int, removed: Integers, added: Integers) -> None:
        form = self.forms[form_index]
        for removed_item, added_item in zip(removed.tolist(), added.tolist(), strict=True):
            form[form == removed_item] = added_item
        self.refresh_form(form_index)

    def refresh_form(self, form_index: int) -> None:
        """Recompute everything that depends on one form's items and active rows."""
        form, rows = self.forms[form_index], self.rows
        self.membership[form_index] = False
        self.membership[form_index, form] = True
        overlaps = self.membership[:, form].sum(axis=1)
        overlaps[form_index] = 0
        self.overlaps[form_index] = self.overlaps[:, form_index] = overlaps
        _, row_indices, weights = self._gather_entries(form)
        self.sums[form_index] = np.bincount(row_indices, weights, len(rows.lower))
        applies = self.is_active[form_index] | ~rows.is_optional
        self.lower[form_index], self.upper[form_index] = rows.lower * applies, rows.upper * applies
        excess = compute_excess(*self._get_sums_and_bounds(form_index))
        self._row_violations[form_index] = (excess / rows.max_weights).sum()
        self.residuals[form_index] = self.values[form].sum(axis=0) - self.targets

    def _get_sums_and_bounds(self, form_index: int) -> tuple[Floats, Floats, Floats]:
        return self.sums[form_index], self.lower[form_index], self.upper[form_index]

    def _gather_entries(self, items: Integers) -> tuple[Integers, Integers, Floats]:
        """The position in `items`, row index and weight of each of the items' nonzero weights."""
        starts = self.weights.indptr[items]
        counts = self.weights.indptr[items + 1] - starts
        positions = np.arange(len(items)).repeat(counts)
        entries = np.arange(len(positions)) + (starts - counts.cumsum() + counts)[positions]
        return positions, self.weights.indices[entries], self.weights.data[entries]

    def compute_swap_costs(
        self, form_index: int, removed: Integers, added: Integers, partner: int | None = None
    ) -> Floats:
        """(removed, added): the change of the form's violation by each swap of one item.

        The overlap with the form `partner` is left out, as an exchange with it keeps that constant.
        """
        sums, lower, upper = self._get_sums_and_bounds(form_index)
        excess = compute_excess(sums, lower, upper)
        add_costs = compute_excess(sums + 1, lower, upper) - excess
        remove_costs = compute_excess(sums - 1, lower, upper) - excess
        add_costs[self._weighted_rows] = remove_costs[self._weighted_rows] = 0
        # A row that counts both items does not change, so its two costs are taken back.
        positions, row_indices, _ = self._gather_entries(removed)
        row_costs = np.repeat(add_costs[:, None], len(removed), axis=1)
        row_costs[row_indices, positions] = -remove_costs[row_indices]
        costs: Floats = (self.weights[added] @ row_costs).T
        costs += np.bincount(positions, remove_costs[row_indices], len(removed))[:, None]

        for weights, row in zip(self._dense_weights.T, self._weighted_rows, strict=True):
            new_sums = sums[row] + weights[added] - weights[removed, None]
            change = compute_excess(new_sums, lower[row], upper[row]) - excess[row]
            costs += change / self.rows.max_weights[row]

        overlaps = self.overlaps[form_index]
        is_limiting = overlaps >= self.max_overlap
        is_limiting[[form_index, form_index if partner is None else partner]] = False
        has_removed, has_added = self.membership[:, removed], self.membership[:, added]
        is_exceeded = overlaps > self.max_overlap
        for other in np.flatnonzero(is_limiting & (is_exceeded | has_added.any(axis=1))):
            if is_exceeded[other]:
                costs += has_added[other].astype(float) - has_removed[other, :, None]
            else:
                costs[:, has_added[other]] += ~has_removed[other, :, None]
        return costs

    def check_moves(
        self, form_index: int, removed: Integers, added: Integers, partner: int | None = None
    ) -> Bools:
        """(moves,): whether the form stays feasible. `removed` and `added` are (moves, swaps).

        The overlap with the form `partner`, which the same move changes, is not checked.
        """
        move_count, swap_count = removed.shape
        items = np.hstack([removed, added])
        ordered = np.sort(items, axis=1)
        has_repeat = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != NO_ITEM)).any(axis=1)
        signs = np.tile(np.repeat([-1.0, 1.0], swap_count), move_count)
        moves = sparse.csr_array(
            (signs, items.ravel() % len(self.values), np.arange(move_count + 1) * 2 * swap_count),
            shape=(move_count, len(self.values)),
        )
        changes = moves @ self.weights
        sums, lower, upper = (
            part[changes.indices] for part in self._get_sums_and_bounds(form_index)
        )
        move_indices = np.arange(move_count).repeat(np.diff(changes.indptr))
        is_feasible: Bools = ~has_repeat
        is_feasible[move_indices[compute_excess(sums + changes.data, lower, upper) > 0]] = False
        if self.max_overlap:  # otherwise no move adds an item of a third form
            is_third = ~np.array(
                [index in (form_index, partner) for index in range(self.form_count)]
            )
            others = self.membership[is_third]
            gains = others[:, added].sum(axis=2) - others[:, removed].sum(axis=2)
            is_feasible &= (gains.T + self.overlaps[form_index, is_third] <= self.max_overlap).all(
                1
            )
        return is_feasible
