"""From a pool and a request to the result document."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from examlens.analysis.assembly.attributes import MISSING_VALUES, AttributeReaders
from examlens.analysis.assembly.blueprint import BlueprintBuilder
from examlens.analysis.assembly.checker import FormChecker
from examlens.analysis.assembly.curves import ItemCurves, compute_item_curves
from examlens.analysis.scoring.raw_cuts import round_up_to_scores
from examlens.core.errors import build_field_error
from examlens.core.progress import Progress
from examlens.exams.scheme import KeyedItem, Points
from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.feasibility import Conflict
from examlens.psychometrics.assembly.problem import ITEM_COUNT, MAX_OVERLAP, Objective
from examlens.psychometrics.assembly.solver import Solution, assemble_forms
from examlens.psychometrics.data.arrays import Floats
from examlens.schemas.assembly import (
    AssembledForm,
    AssemblyConflict,
    AssemblyRequest,
    AssemblyResult,
    ConstraintValue,
    CurvePoint,
    ItemPool,
    PoolItem,
    Target,
)

# In standard deviations from the population's mean.
_MATCHED_POINTS = np.linspace(-2, 2, 5)
_CURVE_POINTS = np.linspace(-3, 3, 13)
_DECIMALS = 9
_MAX_LISTED_NAMES = 20


def run_assembly(
    pool: ItemPool,
    request: AssemblyRequest,
    standards: Mapping[str, float] | None = None,
    progress: Progress = lambda stage, fraction: None,
) -> AssemblyResult:
    """`standards` are cuts on the proficiency scale, by name. An exception from `progress` cancels.

    Raises `InputError` if the request refers to an item or attribute that the pool lacks.
    """
    progress("preparing", 0.0)
    readers = AttributeReaders(pool)
    builder = BlueprintBuilder(pool, request, readers)
    blueprint = builder.build_blueprint()
    targets = request.targets or _derive_targets(pool, request)
    objective = _build_objective(pool, builder.items, request, targets)
    budget = Budget(request.time_limit_seconds, request.max_iterations, progress)
    solution = assemble_forms(blueprint, objective, budget, request.seed)
    fields: dict[str, Any] = {
        "stop_reason": solution.stop_reason,
        "iteration_count": budget.iteration_count,
        "eligible_item_count": len(builder.items),
        "ineligible_item_counts": builder.ineligible_item_counts,
        "warnings": builder.warnings,
    }
    if solution.forms is None:
        return AssemblyResult(**fields, **_describe_failure(request, solution))

    selections = [
        _group_sets([builder.items[index] for index in form], request, readers)
        for form in solution.forms
    ]
    constraint_values = FormChecker(pool, request, readers).check_forms(selections)
    forms = [
        _describe_form(index + 1, pool, items, request, targets, standards or {}, values)
        for index, (items, values) in enumerate(zip(selections, constraint_values, strict=True))
    ]
    if request.maximize_at:
        value, bound = min(form.objective for form in forms), objective.targets[0] - solution.bound
        summary = f"The least information is {value:.4g}."
    else:
        value, bound = max(form.objective for form in forms), solution.bound
        summary = f"The largest deviation from a target is {value:.4g}."
        if bound > 1e-6:
            summary += f" The targets are out of reach: no forms come closer than {bound:.4g}."
    message = f"Every constraint is met. {summary}"
    if solution.stop_reason == "time_limit":
        message += " The time limit ended the search, so another run may give other forms."
    return AssemblyResult(
        **fields,
        outcome="assembled",
        message=message,
        objective=value,
        bound=round(bound, _DECIMALS),
        forms=forms,
    )


def check_request(pool: ItemPool, request: AssemblyRequest) -> None:
    """Raise the `InputError` that `run_assembly` would, without a search."""
    BlueprintBuilder(pool, request, AttributeReaders(pool)).build_blueprint()
    _derive_targets(pool, request)


def _scale_points(pool: ItemPool, standard_points: Floats) -> Floats:
    distribution = pool.population.proficiency
    return (distribution.mean + distribution.sd * standard_points).round(_DECIMALS)


def _derive_targets(pool: ItemPool, request: AssemblyRequest) -> list[Target]:
    """The curves of the reference form, if the request has one."""
    if not request.match_item_ids:
        return []
    items_by_id = {item.item_id: item for item in pool.items}
    items = [items_by_id[item_id] for item_id in request.match_item_ids]
    for item in items:
        if item.annulled or not item.proficiency:
            message = f"item '{item.item_id}' is annulled or has no parameters; remove it"
            raise build_field_error("match_item_ids", message)
    theta = _scale_points(pool, _MATCHED_POINTS)
    curves = compute_item_curves(pool, items, theta)
    sums = zip(
        theta, curves.information.sum(axis=0), curves.expected_scores.sum(axis=0), strict=True
    )
    return [
        Target(proficiency=point, information=information, expected_score=score)
        for point, information, score in sums
    ]


def _build_objective(
    pool: ItemPool, items: Sequence[PoolItem], request: AssemblyRequest, targets: Sequence[Target]
) -> Objective:
    if request.maximize_at:
        curves = compute_item_curves(pool, items, np.array(request.maximize_at))
        return Objective.from_maximin(curves.information, request.item_count)
    curves = compute_item_curves(pool, items, np.array([target.proficiency for target in targets]))
    columns = [
        (target.weight * values[:, index], target.weight * target_value)
        for index, target in enumerate(targets)
        for values, target_value in (
            (curves.information, target.information),
            (curves.expected_scores, target.expected_score),
        )
        if target_value is not None
    ]
    values, target_values = zip(*columns, strict=True)
    return Objective(np.column_stack(values), np.array(target_values))


def _group_sets(
    items: list[PoolItem], request: AssemblyRequest, readers: AttributeReaders
) -> list[PoolItem]:
    """Move the items of each set to the position of its first."""
    if not request.sets:
        return items
    read_values = readers.get_reader(request.sets.attribute, "sets.attribute")
    groups: dict[str | int, list[PoolItem]] = {}
    for index, item in enumerate(items):
        set_names = (value for value in read_values(item) if value not in MISSING_VALUES)
        groups.setdefault(next(set_names, index), []).append(item)
    return [item for group in groups.values() for item in group]


def _describe_form(
    number: int,
    pool: ItemPool,
    items: Sequence[PoolItem],
    request: AssemblyRequest,
    targets: Sequence[Target],
    standards: Mapping[str, float],
    constraint_values: list[ConstraintValue],
) -> AssembledForm:
    points = [
        *(target.proficiency for target in targets),
        *request.maximize_at,
        *standards.values(),
    ]
    theta = np.union1d(points, _scale_points(pool, _CURVE_POINTS))
    curves = compute_item_curves(pool, items, theta)
    curve_points = _list_curve_points(theta, curves, targets)
    if request.maximize_at:
        objective = min(curve_points[point].information for point in request.maximize_at)
    else:
        objective = max(
            target.weight * abs(getattr(curve_points[target.proficiency], name) - target_value)
            for target in targets
            for name in ("information", "expected_score")
            if (target_value := getattr(target, name)) is not None
        )
    expected_scores = np.array([curve_points[cut].expected_score for cut in standards.values()])
    raw_cuts = round_up_to_scores(items, pool.points, expected_scores)
    return AssembledForm(
        form=number,
        item_ids=[item.item_id for item in items],
        items=[_extract_keyed_item(item, pool.points) for item in items],
        objective=round(objective, _DECIMALS),
        max_points=round(sum(item.get_points(pool.points)[0] for item in items), _DECIMALS),
        curves=list(curve_points.values()),
        raw_cuts=dict(zip(standards, raw_cuts.tolist(), strict=True)),
        constraints=constraint_values,
    )


def _list_curve_points(
    theta: Floats, curves: ItemCurves, targets: Sequence[Target]
) -> dict[float, CurvePoint]:
    information = {t.proficiency: t.information for t in targets if t.information is not None}
    scores = {t.proficiency: t.expected_score for t in targets if t.expected_score is not None}
    return {
        point: CurvePoint(
            proficiency=point,
            information=curves.information[:, index].sum().round(_DECIMALS),
            target_information=information.get(point),
            expected_score=curves.expected_scores[:, index].sum().round(_DECIMALS),
            target_expected_score=scores.get(point),
        )
        for index, point in enumerate(theta.tolist())
    }


def _extract_keyed_item(item: PoolItem, default_points: Points) -> KeyedItem:
    """The item as an upload takes it: scored, in no booklet, and with the pool's points."""
    names = KeyedItem.model_fields.keys() - {"pretest", "booklet_keys", "booklet_choices"}
    fields = {name: getattr(item, name) for name in names}
    if default_points != Points():
        point_names = ("points_correct", "points_wrong", "points_blank")
        fields.update(zip(point_names, item.get_points(default_points), strict=True))
    return KeyedItem(**fields)


def _describe_failure(request: AssemblyRequest, solution: Solution) -> dict[str, Any]:
    if solution.conflict:
        return _describe_conflict(solution.conflict)
    if solution.stop_reason == "time_limit":
        message = (
            f"The time limit of {request.time_limit_seconds:g} s passed before any forms were "
            "found. The request may still be feasible: raise `time_limit_seconds`."
        )
        return {"outcome": "timed_out", "message": message}
    message = (
        "No forms were found, and the request is too large to prove that there are none. Lower "
        "`form_count`, or relax `max_overlap` or the constraints."
    )
    return {"outcome": "undecided", "message": message}


def _describe_conflict(conflict: Conflict) -> dict[str, Any]:
    settings = [name for name in conflict.names if name in (ITEM_COUNT, MAX_OVERLAP)]
    constraints = [name for name in conflict.names if name not in settings]
    listed = ", ".join((constraints or settings)[:_MAX_LISTED_NAMES])
    if len(constraints) > _MAX_LISTED_NAMES:
        listed += f" and {len(constraints) - _MAX_LISTED_NAMES:,} more"
    condition = f", given {' and '.join(settings)}" if constraints and settings else ""
    message = f"The pool cannot meet these constraints together{condition}: {listed}."
    if conflict.missing_item_count:
        message += f" Items missing over all forms: at least {conflict.missing_item_count:,}."
    if not conflict.is_minimal:
        message += " A limit ended the search for a smaller conflict."
    document = AssemblyConflict(
        constraints=constraints,
        settings=settings,
        is_minimal=conflict.is_minimal,
        missing_item_count=conflict.missing_item_count,
    )
    return {"outcome": "infeasible", "message": message, "conflict": document}
