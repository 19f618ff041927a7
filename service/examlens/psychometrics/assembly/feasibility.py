"""Decide whether a blueprint can be met, and explain why not."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from examlens.psychometrics.assembly.budget import Budget, TimeLimitError
from examlens.psychometrics.assembly.problem import (
    FEASIBILITY_TOLERANCE,
    ITEM_COUNT,
    MAX_OVERLAP,
    Blueprint,
    Constraint,
)
from examlens.psychometrics.assembly.program import (
    INFEASIBLE,
    OPTIMAL,
    BlueprintProgram,
    group_items,
    has_partial_overlap,
)
from examlens.psychometrics.data.arrays import Integers

_MAX_EXACT_VARIABLES = 50_000  # on much larger programs, HiGHS far overruns its time limit
_MAX_SHORTFALL_VARIABLES = 1000
_MAX_SHORTFALL_NODES = 200


class UndecidedError(Exception):
    """The exact program is too large, or the solver failed on it."""


@dataclass(frozen=True)
class Conflict:
    names: list[
        str
    ]  # of constraints that cannot all be met, `item_count` and `max_overlap` included
    is_minimal: bool  # proven: without any one of them, the others can be met
    missing_item_count: int | None  # None if the time limit passed first


def find_feasible_forms(blueprint: Blueprint, budget: Budget) -> list[Integers] | None:
    """Return forms that meet the blueprint, or None if it is proven that there are none."""
    forms: list[Integers] = []
    remainder = blueprint
    while (form := _find_next_form(remainder, budget)) is not None:
        forms.append(form)
        if len(forms) == blueprint.form_count:
            return forms
        remainder = _remove_form(remainder, form)
    if not forms:
        return None
    # An earlier form may have been a bad choice, so only the exact program can decide.
    return _solve_forms(
        _build_exact_program(blueprint, _MAX_EXACT_VARIABLES), blueprint.form_count, budget
    )


def _find_next_form(blueprint: Blueprint, budget: Budget) -> Integers | None:
    """One form that leaves the relaxation of the other forms feasible."""
    program = BlueprintProgram(blueprint, group_items(blueprint), [1, blueprint.form_count - 1])
    forms = _solve_forms(program, 1, budget)
    return None if forms is None else forms[0]


def _solve_forms(
    program: BlueprintProgram, form_count: int, budget: Budget
) -> list[Integers] | None:
    result = program.solve_integer(budget)
    if result.status == INFEASIBLE:
        return None
    if result.status != OPTIMAL:
        raise UndecidedError(result.message)
    return program.extract_forms(result.x, form_count)


def _remove_form(blueprint: Blueprint, form: Integers) -> Blueprint:
    """The blueprint of the remaining forms, once `form` is fixed."""
    constraints = list(blueprint.constraints)
    if blueprint.max_overlap is not None:
        constraints.append(Constraint(MAX_OVERLAP, form, upper=blueprint.max_overlap))
    if blueprint.sets and blueprint.sets.is_exclusive:
        form_items = set(form.tolist())
        constraints += [
            Constraint(MAX_OVERLAP, members, upper=0)
            for members in blueprint.sets.members
            if not form_items.isdisjoint(members.tolist())
        ]
    return replace(blueprint, form_count=blueprint.form_count - 1, constraints=tuple(constraints))


def _build_exact_program(
    blueprint: Blueprint, max_variables: int, *, is_elastic: bool = False
) -> BlueprintProgram:
    classes, form_count = group_items(blueprint), blueprint.form_count
    block_count = form_count
    if has_partial_overlap(blueprint):
        # The forms cannot use more items of one class than they have positions.
        max_size = form_count * (blueprint.item_count or blueprint.pool_size)
        classes = [item for members in classes for item in members[:max_size, None]]
        block_count += math.comb(form_count, 2)
    if (variable_count := block_count * len(classes)) > max_variables:
        raise UndecidedError(f"the exact program has {variable_count:,} variables")
    program = BlueprintProgram(blueprint, classes, [1] * form_count, is_elastic=is_elastic)
    if has_partial_overlap(blueprint):
        program.limit_pairwise_overlap()
    return program


def find_conflict(blueprint: Blueprint, budget: Budget) -> Conflict:
    """Reduce an infeasible blueprint to a minimal infeasible subset of its constraints.

    This is the deletion filter of Chinneck and Dravnieks (1991). It runs with cheap relaxations
    first, so that the exact test is needed only for the few constraints that they leave.
    """
    names, is_minimal, missing_item_count = blueprint.list_names(), False, None

    def is_sum_infeasible(subset: Blueprint) -> bool:
        program = BlueprintProgram(subset, group_items(subset), [subset.form_count])
        return bool(program.solve_linear(budget).status == INFEASIBLE)

    with suppress(TimeLimitError, UndecidedError):
        if is_sum_infeasible(blueprint):
            _delete_redundant(blueprint, names, is_sum_infeasible)
        elif _find_next_form(blueprint, budget) is None:
            _delete_redundant(
                blueprint, names, lambda subset: _find_next_form(subset, budget) is None
            )
        _delete_redundant(
            blueprint, names, lambda subset: find_feasible_forms(subset, budget) is None
        )
        is_minimal = True
        missing_item_count = _count_missing_items(blueprint.select_constraints(names), budget)
    return Conflict(names, is_minimal, missing_item_count)


def _delete_redundant(
    blueprint: Blueprint, names: list[str], is_infeasible: Callable[[Blueprint], bool]
) -> None:
    """Delete from `names`, in place, the redundant constraints, by bisection."""

    def delete_names(candidates: Sequence[str]) -> None:
        if not candidates:
            return
        deleted = set(candidates)
        others = [name for name in names if name not in deleted]
        if others and is_infeasible(blueprint.select_constraints(others)):
            names[:] = others
        elif len(candidates) > 1:
            middle = len(candidates) // 2
            delete_names(candidates[middle:])
            delete_names(candidates[:middle])

    # The form length and the overlap go last. So the other constraints of the result are minimal
    # even for a reader who takes those two as given.
    delete_names([name for name in names if name not in (ITEM_COUNT, MAX_OVERLAP)])
    delete_names([name for name in names if name in (ITEM_COUNT, MAX_OVERLAP)])


def _count_missing_items(blueprint: Blueprint, budget: Budget) -> int:
    """The fewest items by which all forms together miss their minimums, with the maximums met.

    If the exact program exceeds its size or node limit, this is a proven lower bound.
    """
    multiplicities = [1, blueprint.form_count - 1]
    relaxation = BlueprintProgram(
        blueprint, group_items(blueprint), multiplicities, is_elastic=True
    )
    bounds = [1.0, relaxation.solve_integer(budget, node_limit=_MAX_SHORTFALL_NODES).mip_dual_bound]
    with suppress(TimeLimitError, UndecidedError):
        program = _build_exact_program(blueprint, _MAX_SHORTFALL_VARIABLES, is_elastic=True)
        bounds.append(program.solve_integer(budget, node_limit=_MAX_SHORTFALL_NODES).mip_dual_bound)
    best_bound = max(bound for bound in bounds if bound is not None and np.isfinite(bound))
    return math.ceil(best_bound - FEASIBILITY_TOLERANCE)
