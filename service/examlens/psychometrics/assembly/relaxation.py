"""The relaxation to the sum of all forms, which bounds the deviation and guides the search."""

from dataclasses import dataclass, replace

import numpy as np

from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.problem import Blueprint, Objective
from examlens.psychometrics.assembly.program import OPTIMAL, BlueprintProgram
from examlens.psychometrics.assembly.state import Snapshot
from examlens.psychometrics.data.arrays import Floats, Integers

_MAX_LINKED_ITEMS = 5000
_SPARE_CORE_ITEMS = 60
_MAX_CORE_ITEMS = 400
_MAX_CORE_DIMENSIONS = 6
_MAX_CORE_NODES = 300
_CORE_WORK = 500_000


@dataclass(frozen=True)
class Relaxation:
    bound: float  # no forms have a smaller deviation
    item_uses: Floats  # (items,): the number of forms that have each item
    row_uses: Floats  # (rows,): the number of forms that activate each optional row
    reduced_costs: Floats  # (items,): the increase of the bound from one more use of each item


def solve_relaxation(
    blueprint: Blueprint, objective: Objective, budget: Budget
) -> Relaxation | None:
    """None if the relaxation has no solution. Only `find_feasible_forms` proves infeasibility."""
    rows = blueprint.rows
    available = np.flatnonzero(rows.is_available)
    program = build_minimax_program(blueprint, objective, available, [blueprint.form_count])
    result = program.solve_linear(budget)
    has_links = rows.is_optional.any() and len(available) <= _MAX_LINKED_ITEMS
    if result.status == OPTIMAL and result.fun > 0 and has_links:
        program.link_items_to_activations()
        result = program.solve_linear(budget)
    if result.status != OPTIMAL:
        return None
    bound = max(0.0, result.x[program.deviation])
    item_uses, row_uses = _extract_uses(program, available, result.x)
    reduced_costs = np.full(blueprint.pool_size, np.inf)
    reduced_costs[available] = program.get_class_counts(result.lower.marginals, 0)
    return Relaxation(bound, item_uses, row_uses, reduced_costs)


def round_uses(
    blueprint: Blueprint, objective: Objective, relaxation: Relaxation, budget: Budget
) -> Relaxation:
    """Make the uses integers, by a program on the items of low reduced cost, if that is small."""
    core_size = np.count_nonzero(relaxation.item_uses) + _SPARE_CORE_ITEMS
    is_large = core_size > _MAX_CORE_ITEMS or len(objective.targets) > _MAX_CORE_DIMENSIONS
    if blueprint.sets or is_large:
        return relaxation
    core = np.argsort(relaxation.reduced_costs - relaxation.item_uses)[:core_size]
    core = core[blueprint.rows.is_available[core]]
    program = build_minimax_program(blueprint, objective, core, [blueprint.form_count])
    program.require_integers(0)
    result = program.solve_integer(budget, node_limit=_MAX_CORE_NODES, mip_rel_gap=1e-3)
    budget.add_work(_CORE_WORK)
    if result.x is None:
        return relaxation
    item_uses, row_uses = _extract_uses(program, core, result.x.round())
    return replace(relaxation, item_uses=item_uses, row_uses=row_uses)


def distribute_uses(
    blueprint: Blueprint, relaxation: Relaxation, rng: np.random.Generator
) -> Snapshot:
    """Distribute the relaxation's sets and items among the forms. The result is rarely feasible."""
    rows, sets, form_count = blueprint.rows, blueprint.sets, blueprint.form_count
    item_uses, row_uses = relaxation.item_uses.copy(), relaxation.row_uses.copy()
    forms, is_active = [], np.zeros((form_count, len(row_uses)), dtype=bool)
    set_rows, is_group = np.flatnonzero(rows.is_set), rows.is_optional & ~rows.is_set

    def draw_priorities(uses: Floats) -> Floats:
        """In [0, 1.5]: random, and higher where more uses remain."""
        remaining = np.maximum(uses, 0)
        noise = rng.random(len(uses))
        return np.minimum(remaining, 0.5) * 2 + noise ** (1 / np.maximum(remaining, 1)) * 0.5

    for form_index, form_rows in enumerate(is_active):
        forms_left = form_count - form_index
        form_rows[is_group] = rng.random(is_group.sum()) * forms_left < row_uses[is_group].round()
        if sets:
            mean_count = round(relaxation.row_uses[set_rows].sum() / form_count)
            set_count = min(max(mean_count, sets.min_count), sets.max_count)
            priorities = (
                draw_priorities(row_uses[set_rows]) - is_active[:, set_rows].any(axis=0) * 2
            )
            form_rows[set_rows[np.argsort(-priorities)[:set_count]]] = True
        row_uses -= form_rows
        is_closed = rows.weights @ (rows.is_optional & ~form_rows).astype(float) > 0
        priorities = draw_priorities(item_uses) - 2 * is_closed - 8 * ~rows.is_available
        priorities -= (item_uses < relaxation.item_uses) & (item_uses < 0.5)  # used up
        forms.append(np.argsort(-priorities)[: blueprint.item_count])
        item_uses[forms[-1]] -= 1
    return Snapshot(np.array(forms), is_active)


def build_minimax_program(
    blueprint: Blueprint, objective: Objective, items: Integers, multiplicities: list[int]
) -> BlueprintProgram:
    """Minimize the deviation, with one variable for each of `items` in each block."""
    program = BlueprintProgram(blueprint, list(items[:, None]), multiplicities)
    program.costs[program.deviation] = multiplicities[0]
    values = objective.values[items].T
    for block, multiplicity in zip(program.blocks, multiplicities, strict=True):
        scale, targets = (
            np.full((len(values), 1), float(multiplicity)),
            objective.targets * multiplicity,
        )
        program.add_rows({block.class_counts: values, program.deviation: scale}, lower=targets)
        program.add_rows({block.class_counts: values, program.deviation: -scale}, upper=targets)
    return program


def _extract_uses(
    program: BlueprintProgram, items: Integers, solution: Floats
) -> tuple[Floats, Floats]:
    is_optional = program.blueprint.rows.is_optional
    item_uses, row_uses = np.zeros(program.blueprint.pool_size), np.zeros(len(is_optional))
    item_uses[items] = program.get_class_counts(solution, 0)
    row_uses[is_optional] = solution[program.blocks[0].activations :][: is_optional.sum()]
    return item_uses, row_uses
