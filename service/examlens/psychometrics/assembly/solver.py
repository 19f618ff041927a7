"""Assemble forms: relax, find a feasible start, and improve it within the budget."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from examlens.psychometrics.assembly.budget import Budget, TimeLimitError
from examlens.psychometrics.assembly.feasibility import (
    Conflict,
    UndecidedError,
    find_conflict,
    find_feasible_forms,
)
from examlens.psychometrics.assembly.moves import MIN_IMPROVEMENT
from examlens.psychometrics.assembly.problem import Blueprint, Objective
from examlens.psychometrics.assembly.relaxation import (
    Relaxation,
    distribute_uses,
    round_uses,
    solve_relaxation,
)
from examlens.psychometrics.assembly.search import LocalSearch
from examlens.psychometrics.assembly.state import SearchState, Snapshot
from examlens.psychometrics.data.arrays import Integers

type StopReason = Literal["optimal", "converged", "work_limit", "time_limit", "size_limit"]

_OPTIMALITY_GAP = 1e-6
_MAX_STALLED_ITERATIONS = 2000
_RESTART_ITERATIONS = 60
_PARTITIONED_FORMS = 24
# Each neighborhood's size, and the largest ratio to the incumbent's gap from which it is tried.
_EFFORTS = ((0.15, np.inf), (1.0, 3.5))
_CONTESTED_EFFORTS = ((0.03, np.inf), (0.3, 2.0))
_MAX_MOVES_PER_EFFORT = 4


@dataclass(frozen=True)
class Solution:
    """With neither `forms` nor `conflict`, feasibility is unknown."""

    stop_reason: StopReason
    forms: Integers | None = None  # (forms, item_count)
    bound: float = 0.0  # no forms have a smaller deviation
    conflict: Conflict | None = None


def assemble_forms(
    blueprint: Blueprint, objective: Objective, budget: Budget, seed: int
) -> Solution:
    """The result depends on the clock only if its `stop_reason` is `time_limit`."""
    try:
        budget.start_stage("finding feasible forms")
        search = _start_search(blueprint, objective, budget, np.random.default_rng(seed))
    except TimeLimitError:
        return Solution("time_limit")
    except UndecidedError:
        return Solution("size_limit")
    if search is None:
        with suppress(TimeLimitError):
            budget.start_stage("finding the conflict")
        conflict = find_conflict(blueprint, budget)
        is_late = budget.remaining_seconds <= 0
        return Solution("time_limit" if is_late else "converged", conflict=conflict)
    optimizer = _Optimizer(search, blueprint, objective)
    try:
        budget.start_stage("improving the forms")
        stop_reason = optimizer.run_iterations()
    except TimeLimitError:
        stop_reason = "time_limit"
    return Solution(stop_reason, np.sort(optimizer.best.forms, axis=1), search.bound)


def _start_search(
    blueprint: Blueprint, objective: Objective, budget: Budget, rng: np.random.Generator
) -> LocalSearch | None:
    """A search whose forms are feasible, or None if the blueprint is proven infeasible."""
    rows = blueprint.rows
    if relaxation := solve_relaxation(blueprint, objective, budget):
        state = SearchState(blueprint, objective, distribute_uses(blueprint, relaxation, rng))
        search = LocalSearch(blueprint, state, relaxation, budget, rng)
        if search.find_feasible_start():
            return search
    if (forms := find_feasible_forms(blueprint, budget)) is None:
        return None
    is_active = np.array([rows.weights[form].sum(axis=0) > 0 for form in forms]) & rows.is_optional
    state = SearchState(blueprint, objective, Snapshot(np.array(forms), is_active))
    zeros = np.zeros(blueprint.pool_size)
    relaxation = relaxation or Relaxation(0.0, zeros, np.zeros(len(rows.lower)), zeros)
    return LocalSearch(blueprint, state, relaxation, budget, rng)


class _Optimizer:
    """Improves feasible forms. `best` is feasible whenever the time limit interrupts it."""

    def __init__(self, search: LocalSearch, blueprint: Blueprint, objective: Objective) -> None:
        self.blueprint, self.objective = blueprint, objective
        self.search, self.state, self.rng = search, search.state, search.rng
        self.best, self.best_deviation = self.state.take_snapshot(), self.state.deviations.max()
        self.stalled_iterations = 0
        self.needs_descent = np.ones(self.state.form_count, dtype=bool)
        # With unattainable targets, the forms compete for the same items.
        self.is_contested = search.bound > _OPTIMALITY_GAP
        # Below this deviation, what limits a form is the size of the neighborhood, not its items.
        self.fine_deviation = 0.3 * objective.values.std(axis=0).mean()
        # With fewer unused items in the pool, a form depends more on exchanges with other forms.
        used_fraction = self.state.forms.size / blueprint.rows.is_available.sum()
        self.exchange_rate = 1.0 if self.is_contested else max(0.15, used_fraction**3)

    def run_iterations(self) -> StopReason:
        budget = self.search.budget
        if self.is_contested:
            self._partition_best_items()
        while self.best_deviation - self.search.bound > _OPTIMALITY_GAP:
            if budget.work_fraction >= 1:
                return "work_limit"
            if self.stalled_iterations >= _MAX_STALLED_ITERATIONS:
                return "converged"
            self.stalled_iterations += 1
            self._run_iteration()
            self._record_best()
            budget.iteration_count += 1
        return "optimal"

    def _record_best(self) -> None:
        if (deviation := self.state.deviations.max()) < self.best_deviation - MIN_IMPROVEMENT:
            self.best, self.best_deviation = self.state.take_snapshot(), deviation
            self.stalled_iterations = 0

    def _partition_best_items(self) -> None:
        """Try several partitions into forms of the items that give the best total."""
        search, state = self.search, self.state
        self._balance_forms()
        relaxation = round_uses(self.blueprint, self.objective, search.relaxation, search.budget)
        for _ in range(_PARTITIONED_FORMS // max(state.form_count, 2)):
            if search.budget.work_fraction > 0.5:
                break
            state.restore_snapshot(distribute_uses(self.blueprint, relaxation, self.rng))
            if search.find_feasible_start():
                self._balance_forms()
        state.restore_snapshot(self.best)

    def _balance_forms(self) -> None:
        """Equalize the forms by exchanges, which keep the near-optimal total of the relaxation."""
        search, failure_count = self.search, 0
        self._record_best()
        for _ in range(30 * (self.state.form_count - 1)):
            form_index = int(self.state.deviations.argmax())
            partner = search.choose_partner(form_index)
            has_improved = any(
                search.improve_pair(form_index, partner, effort, use_pool=False)
                for effort in (0, 0.1, 0.5)
            )
            failure_count = 0 if has_improved else failure_count + 1
            self._record_best()
            if failure_count >= min(4, self.state.form_count) or search.budget.work_fraction > 0.7:
                break

    def _run_iteration(self) -> None:
        search, state = self.search, self.state
        deviations = state.deviations
        form_index = int(deviations.argmax())
        # The worst form may need items that another holds, so the others move too.
        is_stuck = self.stalled_iterations > 5 and deviations.max() > min(
            self.fine_deviation, 2.5 * deviations.min()
        )
        if (self.is_contested or is_stuck) and self.rng.random() < 0.4:
            form_index = int(self.rng.integers(state.form_count))
        if self.needs_descent[form_index] or self.rng.random() < 0.05:
            self._descend(form_index, float(deviations.max()))
            self.needs_descent[form_index] = state.deviations[form_index] < deviations[form_index]
            return
        snapshot = state.take_snapshot()
        search.perturb_form(form_index)
        if search.repair_forms():
            for changed in np.flatnonzero((state.forms != snapshot.forms).any(axis=1)).tolist():
                self._descend(changed, float(deviations.max()))
            if self.stalled_iterations % _RESTART_ITERATIONS == 0:
                return
            if is_stuck and not self.is_contested and state.deviations.max() <= deviations.max():
                return
            if sorted(state.deviations, reverse=True) <= sorted(deviations, reverse=True):
                return
        state.restore_snapshot(snapshot)

    def _descend(self, form_index: int, incumbent: float) -> None:
        """Try ever larger neighborhoods, while the deviation stays near `incumbent`."""
        search, state = self.search, self.state
        while search.improve_form(form_index, 0):
            pass
        for effort, max_ratio in _CONTESTED_EFFORTS if self.is_contested else _EFFORTS:
            gap, incumbent_gap = (
                state.deviations[form_index] - search.bound,
                incumbent - search.bound,
            )
            is_far = gap > max_ratio * incumbent_gap or gap > self.fine_deviation
            if np.isfinite(max_ratio) and is_far:
                return
            for _ in range(_MAX_MOVES_PER_EFFORT):
                has_improved = search.improve_form(form_index, effort)
                if state.form_count > 1 and self.rng.random() < self.exchange_rate:
                    partner, use_pool = search.choose_partner(form_index), self.rng.random() < 0.5
                    has_improved |= search.improve_pair(
                        form_index, partner, effort, use_pool=use_pool
                    )
                if not has_improved:
                    break
