"""The steps of an iterated local search: improve, repair and perturb a form."""

from collections.abc import Sequence

import numpy as np

from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.moves import MIN_IMPROVEMENT, Neighborhood
from examlens.psychometrics.assembly.problem import FEASIBILITY_TOLERANCE, Blueprint
from examlens.psychometrics.assembly.relaxation import Relaxation
from examlens.psychometrics.assembly.state import NO_ITEM, SearchState
from examlens.psychometrics.data.arrays import Floats, Integers

_MAX_EVALUATED_SWAPS = 40_000
_TABU_STEPS = 6
_SAMPLED_REPLACEMENTS, _COMPARED_REPLACEMENTS = 30, 2
_MAX_STALLED_REPAIR_STEPS = 5
_REPAIR_ROUNDS_PER_FORM = 60


class LocalSearch:
    def __init__(
        self,
        blueprint: Blueprint,
        state: SearchState,
        relaxation: Relaxation,
        budget: Budget,
        rng: np.random.Generator,
    ) -> None:
        self.state, self.budget, self.rng, self.sets = state, budget, rng, blueprint.sets
        self.relaxation = relaxation
        self.bound, self.reduced_costs = relaxation.bound, relaxation.reduced_costs
        rows = blueprint.rows
        self._set_rows = np.flatnonzero(rows.is_set)
        self._group_rows = np.flatnonzero(rows.is_optional & ~rows.is_set)
        self._set_indices = np.full(blueprint.pool_size, -1)  # of each item; −1 outside any set
        for set_index, members in enumerate(self.sets.members if self.sets else ()):
            self._set_indices[members] = set_index
        row_sizes = np.maximum(rows.weights.sum(axis=0), 1)[:, None]
        self._row_means = rows.weights.T @ state.values[:NO_ITEM] / row_sizes
        # For the rows with a minimum: what each set can supply, and what the sets must supply.
        has_minimum = (rows.lower > 0) & ~rows.is_optional
        weights = rows.weights[:, has_minimum]
        max_supplies = rows.max_weights[has_minimum] * (self.sets.max_items if self.sets else 0)
        self._supplies = np.minimum(
            (rows.weights[:, rows.is_set].T @ weights).toarray(), max_supplies
        )
        self._demands = rows.lower[has_minimum] - weights[self._set_indices < 0].sum(axis=0)
        # By form and item: the repair step before which the item may not enter or leave the form.
        self._tabu_until = np.zeros(state.membership.shape, dtype=np.int32)
        self._step = 0

    # Neighborhoods

    def _sample_candidates(self, form_index: int, *, allow_used: bool = False) -> Integers:
        """Items that could enter the form. A large pool is sampled, low reduced costs first."""
        state = self.state
        is_used = state.membership[form_index]
        if not state.max_overlap and not allow_used:
            is_used = state.membership.any(axis=0)
        is_candidate = state.rows.is_available & ~is_used[:NO_ITEM]
        if self.sets:
            is_open = np.append(state.is_active[form_index, self._set_rows], True)
            is_candidate &= is_open[self._set_indices]
        candidates = np.flatnonzero(is_candidate)
        self.budget.add_work(len(is_candidate) * 0.015)
        if len(candidates) <= (sample_size := _MAX_EVALUATED_SWAPS // max(state.item_count, 20)):
            return candidates
        keys = (self.reduced_costs[candidates] + 1e-9) * self.rng.random(len(candidates))
        return candidates[np.argpartition(keys, sample_size)[:sample_size]]

    def _evaluate_swaps(
        self, form_index: int, partner: int | None = None, *, allow_used: bool = False
    ) -> tuple[Integers, Integers, Floats]:
        """The removed items, added items and violation costs, with the pool or with `partner`."""
        state = self.state
        removed = state.forms[form_index].copy()
        if partner is None:
            added = self._sample_candidates(form_index, allow_used=allow_used)
            costs = state.compute_swap_costs(form_index, removed, added)
        else:
            removed = removed[~state.membership[partner, removed]]
            added = state.forms[partner][~state.membership[form_index, state.forms[partner]]]
            costs = state.compute_swap_costs(form_index, removed, added, partner)
            costs += state.compute_swap_costs(partner, added, removed, form_index).T
        work = 250 + 0.015 * costs.size + 0.002 * state.sums.shape[1] * len(removed)
        self.budget.add_work(work * (1 if partner is None else 2))
        return removed, added, costs

    def _list_feasible_swaps(self, form_index: int, partner: int | None = None) -> Integers:
        """(swaps, 2): the removed and the added item."""
        removed, added, costs = self._evaluate_swaps(form_index, partner)
        removed_indices, added_indices = np.nonzero(costs < FEASIBILITY_TOLERANCE)
        return np.column_stack([removed[removed_indices], added[added_indices]])

    def improve_form(self, form_index: int, effort: float) -> bool:
        swaps = self._list_feasible_swaps(form_index)[:, None]
        return Neighborhood(self.state, [form_index], swaps).apply_best_move(self.budget, effort)

    def improve_pair(self, first: int, second: int, effort: float, *, use_pool: bool) -> bool:
        exchanges = self._list_feasible_swaps(first, second)
        parts = [np.stack([exchanges, exchanges[:, ::-1]], axis=1)]
        for position, form_index in enumerate((first, second) if use_pool else ()):
            swaps = self._list_feasible_swaps(form_index)
            parts.append(np.full((len(swaps), 2, 2), NO_ITEM))
            parts[-1][:, position] = swaps
        neighborhood = Neighborhood(self.state, [first, second], np.concatenate(parts))
        return neighborhood.apply_best_move(self.budget, effort)

    def choose_partner(self, form_index: int) -> int:
        """Another form, more probably one whose residual differs much from this form's."""
        residuals = self.state.residuals
        keys = np.abs(residuals - residuals[form_index]).max(axis=1) + MIN_IMPROVEMENT
        keys *= self.rng.random(len(keys))
        keys[form_index] = -1
        return int(keys.argmax())

    # Repair

    def repair_forms(self, *, use_pool: bool = True, max_stalled_steps: int = 0) -> bool:
        """Tabu search on the violation. Return whether all forms are feasible."""
        state, stalled_steps = self.state, 0
        min_violation = state.violations.sum()
        while len(violated := np.flatnonzero(state.violations)):
            if stalled_steps >= (max_stalled_steps or _MAX_STALLED_REPAIR_STEPS):
                return False
            self._repair_once(int(self.rng.choice(violated)), use_pool)
            stalled_steps += 1
            if (violation := state.violations.sum()) < min_violation - FEASIBILITY_TOLERANCE:
                min_violation, stalled_steps = violation, 0
        return True

    def _repair_once(self, form_index: int, use_pool: bool) -> None:
        state = self.state
        self._step += 1
        cost, swap = self._find_repair(form_index, None) if use_pool else (np.inf, None)
        partner = None
        if cost >= 0 and state.form_count > 1:
            keys = self.rng.random(state.form_count) * (0.2 + (state.violations > 0))
            keys[form_index] = -1
            exchange_cost, exchange = self._find_repair(form_index, int(keys.argmax()))
            if exchange_cost <= cost:
                cost, swap, partner = exchange_cost, exchange, int(keys.argmax())
        if swap is not None and (use_pool or cost <= 0):
            self._apply_tabu_swap(form_index, swap, partner)

    def _find_repair(self, form_index: int, partner: int | None) -> tuple[float, Integers | None]:
        """The swap that most reduces the violation and, among those, leaves the least deviation."""
        removed, added, costs = self._evaluate_swaps(form_index, partner)
        is_tabu = self._tabu_until[form_index]
        costs[is_tabu[removed] > self._step] = np.inf
        costs[:, is_tabu[added] > self._step] = np.inf
        if not np.isfinite(cost := costs.min(initial=np.inf)):
            return np.inf, None
        removed_indices, added_indices = np.nonzero(costs <= cost + FEASIBILITY_TOLERANCE)
        removed, added, values = removed[removed_indices], added[added_indices], self.state.values
        residuals = self.state.residuals[form_index] + values[added] - values[removed]
        if partner is not None:
            residuals -= self.state.residuals[[form_index, partner]].mean(axis=0)
        best = np.abs(residuals).max(axis=1).argmin()
        return float(cost), np.array([removed[best], added[best]])

    def _apply_tabu_swap(self, form_index: int, swap: Integers, partner: int | None) -> None:
        self.state.swap_items(form_index, swap[:1], swap[1:])
        self._tabu_until[form_index, swap] = self._step + self.rng.integers(2, _TABU_STEPS)
        self.budget.add_work(150)
        if partner is not None:
            self._apply_tabu_swap(partner, swap[::-1], None)

    def find_feasible_start(self) -> bool:
        """Repair the initial forms, by exchanges first: those keep the relaxation's items."""
        state = self.state
        if not self._has_valid_set_counts():
            return False
        if state.form_count > 1 and not self.sets:
            self.repair_forms(use_pool=False, max_stalled_steps=5 * state.form_count)
        if self.repair_forms(max_stalled_steps=20):
            return True
        for _ in range(_REPAIR_ROUNDS_PER_FORM * state.form_count):
            snapshot, violation = state.take_snapshot(), state.violations.sum()
            form_index = int(self.rng.choice(np.flatnonzero(state.violations)))
            self.perturb_form(form_index)
            if self.repair_forms():
                return True
            if state.violations.sum() > violation:
                state.restore_snapshot(snapshot)
            if self.budget.work_fraction > 0.3:
                break
        return False

    def _has_valid_set_counts(self) -> bool:
        """The search preserves the set counts and exclusivity, so its start must meet them."""
        if not (sets := self.sets):
            return True
        has_set = self.state.is_active[:, self._set_rows]
        counts = has_set.sum(axis=1)
        is_shared = sets.is_exclusive and (has_set.sum(axis=0) > 1).any()
        return (
            bool(sets.min_count <= counts.min() <= counts.max() <= sets.max_count) and not is_shared
        )

    # Perturbation

    def perturb_form(self, form_index: int) -> None:
        """Change the form at random. It may be infeasible afterwards."""
        self._step += _TABU_STEPS
        draw = self.rng.random()
        if draw < 0.1 and len(self._group_rows):
            active_rows = self._group_rows[self.state.is_active[form_index, self._group_rows]]
            rows = active_rows if len(active_rows) and draw < 0.05 else self._group_rows
            self._toggle_rows(form_index, [int(self.rng.choice(rows))])
        elif draw < 0.6 and len(self._set_rows):
            self._change_sets(form_index)
        else:
            for _ in range(self.rng.integers(1, 4)):
                self._swap_at_random(form_index)

    def _swap_at_random(self, form_index: int) -> None:
        """A swap of low cost. It may take another form's item, which the repair then replaces."""
        removed, added, costs = self._evaluate_swaps(form_index, allow_used=True)
        if not costs.size:
            return
        position = self.rng.integers(len(removed))
        keys = self.rng.random(len(added)) * (self.reduced_costs[added] + 1e-9)
        keys[costs[position] > max(costs[position].min(), self.rng.integers(4))] = np.inf
        self._apply_tabu_swap(form_index, np.array([removed[position], added[keys.argmin()]]), None)

    def _change_sets(self, form_index: int) -> None:
        """Replace one of the form's sets or, where their number may vary, add or drop one."""
        assert self.sets
        is_active = self.state.is_active[:, self._set_rows]
        active, inactive = (
            self._set_rows[is_active[form_index]],
            self._set_rows[~is_active[form_index]],
        )
        if self.bound > 0 and self.rng.random() < 0.8:
            # Unattainable targets need the sets that the relaxation uses.
            inactive = inactive[self.relaxation.row_uses[inactive] > 0.01]
        dropped, added = self._choose_replacement(form_index, active, inactive)
        draw = self.rng.random()
        if draw < 0.2 and len(active) > self.sets.min_count:
            added = []
        elif draw > 0.8 and len(active) < self.sets.max_count:
            dropped = []
        elif not (added and dropped):
            return
        owners = np.flatnonzero(self.state.is_active[:, added].any(axis=1)).tolist()
        if owners and (self.sets.is_exclusive or self.rng.random() < 0.7):
            if not dropped or self.state.is_active[owners[0], dropped[0]]:
                return
            self._toggle_rows(owners[0], dropped + added)
        self._toggle_rows(form_index, dropped + added)

    def _choose_replacement(
        self, form_index: int, active: Integers, inactive: Integers
    ) -> tuple[list[int], list[int]]:
        """A set to drop and a set to add. Each list is empty if there is no such set."""
        assert self.sets
        dropped = self.rng.choice(active, _SAMPLED_REPLACEMENTS if len(active) else 0)
        added = self.rng.choice(inactive, _SAMPLED_REPLACEMENTS if len(inactive) else 0)
        best = 0
        if len(dropped) and len(added):
            # Prefer replacements after which the form's sets can still supply every minimum.
            supplies = self._supplies[active - self._set_rows[0]].sum(axis=0) + (
                self._supplies[added - self._set_rows[0]]
                - self._supplies[dropped - self._set_rows[0]]
            )
            shortfalls = np.maximum(self._demands - supplies, 0).sum(axis=1)
            finalists = np.flatnonzero(shortfalls == shortfalls.min())[:_COMPARED_REPLACEMENTS]
            # Estimate the effect on the residual from the mean items of the two sets.
            changes = self._row_means[added[finalists]] - self._row_means[dropped[finalists]]
            residuals = self.state.residuals[form_index] + changes * self.sets.min_items / 2
            best = int(finalists[np.abs(residuals).max(axis=1).argmin()])
        return dropped[best : best + 1].tolist(), added[best : best + 1].tolist()

    def _toggle_rows(self, form_index: int, row_indices: Sequence[int]) -> None:
        self.state.is_active[form_index, row_indices] ^= True
        self.state.refresh_form(form_index)
