"""Assembly agrees with exhaustive search on small random pools."""

from collections import Counter
from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest

from tests.support.simulation.assembly import assemble_pool, build_pool


def draw_case(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(5, 9))
    pool = build_pool(
        size,
        seed,
        customize=lambda index: {
            "attributes": {"area": rng.choice(list("xyz")), "passage": rng.choice([*"pqr", ""])},
            "points_correct": rng.choice([1, 1, 2, 0.5]),
            "status": rng.choice(["active", "retired"], p=[0.95, 0.05]),
        },
    )
    active_ids = [item.item_id for item in pool.items if item.status == "active"]

    def draw_ids(count):
        return rng.choice([item.item_id for item in pool.items], count, replace=False).tolist()

    def draw_constraint(index):
        lower = int(rng.choice([0, 1, 1, 2]))
        return {
            "name": f"C{index}",
            "where": {"area": rng.choice(list("xyz"), 2).tolist()},
            "measure": rng.choice(["items", "points"]),
            "min": lower,
            "max": lower + int(rng.integers(1, 3)),
        }

    request = {
        "form_count": int(rng.integers(1, 4)),
        "item_count": int(rng.integers(2, 4)),
        "max_overlap": int(rng.choice([0, 0, 1, 1, 2])),
        "constraints": [draw_constraint(index) for index in range(rng.integers(3))],
        "enemies": [draw_ids(2) for _ in range(rng.integers(3))],
        "all_or_none": [draw_ids(2) for _ in range(rng.integers(2))],
        "include": active_ids[: int(rng.random() < 0.15)],
        "exclude": draw_ids(int(rng.random() < 0.2)),
    }
    if rng.random() < 0.4:
        request["sets"] = {
            "attribute": "passage",
            "count": {"min": int(rng.integers(2)), "max": int(rng.integers(1, 3))},
            "min_items": int(rng.integers(1, 3)),
            "max_items": 2,
            "exclusive": bool(rng.random() < 0.3),
        }
    return pool, request


def count_passages(form):
    return Counter(filter(None, (item.attributes["passage"] for item in form)))


def list_form_violations(form, request):
    item_ids = {item.item_id for item in form}
    is_met = {
        "item_count": len(item_ids) == request["item_count"],
        "include": item_ids >= set(request["include"]),
        "exclude": item_ids.isdisjoint(request["exclude"]),
    }
    for row in request["constraints"]:
        matches = [item for item in form if item.attributes["area"] in row["where"]["area"]]
        points = sum(item.points_correct for item in matches)
        value = points if row["measure"] == "points" else len(matches)
        is_met[row["name"]] = row["min"] <= value <= row["max"]
    for index, group in enumerate(request["enemies"]):
        is_met[f"enemies.{index}"] = len(item_ids & set(group)) <= 1
    for index, group in enumerate(request["all_or_none"]):
        is_met[f"all_or_none.{index}"] = len(item_ids & set(group)) in (0, len(group))
    if sets := request.get("sets"):
        sizes = count_passages(form).values()
        is_met["sets"] = sets["count"]["min"] <= len(sizes) <= sets["count"]["max"] and all(
            sets["min_items"] <= size <= sets["max_items"] for size in sizes
        )
    return {name for name, value in is_met.items() if not value}


def list_pair_violations(first, second, request):
    overlap = len({item.item_id for item in first} & {item.item_id for item in second})
    violations = {"max_overlap"} if overlap > request["max_overlap"] else set()
    if request.get("sets", {}).get("exclusive") and count_passages(first) & count_passages(second):
        violations.add("sets")
    return violations


def iter_solutions(pool, request, names=None):
    """Every choice of forms that meets the constraints in `names`, or all of them."""

    def is_accepted(violations):
        return not (violations if names is None else violations & names)

    items = [item for item in pool.items if item.status == "active"]
    has_length = names is None or "item_count" in names
    sizes = [request["item_count"]] if has_length else range(len(items) + 1)
    candidates = [
        form
        for size in sizes
        for form in combinations(items, size)
        if is_accepted(list_form_violations(form, request))
    ]
    is_compatible = {
        (first, second): is_accepted(
            list_pair_violations(candidates[first], candidates[second], request)
        )
        for first, second in combinations_with_replacement(range(len(candidates)), 2)
        if request["form_count"] > 1
    }
    for indices in combinations_with_replacement(range(len(candidates)), request["form_count"]):
        if all(is_compatible[pair] for pair in combinations(indices, 2)):
            yield [candidates[index] for index in indices]


def compute_deviation(forms):
    def compute_information(item, theta):
        a, b = item.proficiency.a, item.proficiency.b
        return a**2 / (2 + 2 * np.cosh(a * (theta - b)))

    return max(
        abs(sum(compute_information(item, theta) for item in form) - 1.5)
        for form in forms
        for theta in (-1, 1)
    )


@pytest.mark.parametrize("seed", range(80))
def test_outcome_agrees_with_exhaustive_search(seed):
    pool, request = draw_case(seed)
    result = assemble_pool(pool, **request)
    solutions = list(iter_solutions(pool, request))
    assert result.outcome == ("assembled" if solutions else "infeasible")
    if solutions:
        items = {item.item_id: item for item in pool.items}
        forms = [[items[item_id] for item_id in form.item_ids] for form in result.forms]
        assert len(forms) == request["form_count"]
        assert {item.status for form in forms for item in form} == {"active"}
        assert not any(list_form_violations(form, request) for form in forms)
        assert not any(list_pair_violations(*pair, request) for pair in combinations(forms, 2))
        assert result.objective == pytest.approx(compute_deviation(forms))
        assert result.bound <= min(map(compute_deviation, solutions)) + 1e-6
    else:
        names = {*result.conflict.constraints, *result.conflict.settings}
        assert result.conflict.is_minimal
        assert next(iter_solutions(pool, request, names), None) is None
        for name in names:
            assert next(iter_solutions(pool, request, names - {name}), None) is not None


def test_cases_cover_both_outcomes():
    outcomes = Counter(any(iter_solutions(*draw_case(seed))) for seed in range(80))
    assert min(outcomes[True], outcomes[False]) >= 20
