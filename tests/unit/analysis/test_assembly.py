"""Objectives, constraints, limits and failures of test assembly."""

from itertools import combinations, count

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.special import expit, softmax

from examlens.analysis.assembly import assembler
from examlens.analysis.assembly.attributes import AttributeReaders
from examlens.analysis.assembly.checker import FormChecker, FormCheckError
from examlens.analysis.assembly.curves import compute_item_curves
from examlens.core.errors import InputError
from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.solver import Solution
from examlens.schemas.assembly import ItemPool
from tests.support.simulation.assembly import assemble_pool, build_pool, build_request

THETA = np.array([-1.0, 0.3, 2.0])


def list_selected(result):
    return [item_id for form in result.forms for item_id in form.item_ids]


def compute_graded(theta):
    return -np.diff([1, *expit(1.2 * (theta - np.array([-0.5, 1]))), 0])


@pytest.mark.parametrize(
    ("model", "fields", "compute_probabilities", "points"),
    [
        (
            "3pl",
            {"proficiency": {"a": 1.2, "b": 0.4, "c": 0.2}, "points_wrong": -0.25},
            lambda theta: np.array([0, 1]) + np.array([1, -1]) * 0.8 * expit(-1.2 * (theta - 0.4)),
            [-0.25, 1],
        ),
        (
            "2pl",
            {"proficiency": {"a": 1.2, "b_steps": [-0.5, 1]}, "max_score": 4},
            lambda theta: softmax(np.cumsum([0, *(1.2 * (theta - np.array([-0.5, 1])))])),
            [0, 2, 4],
        ),
        (
            "2pl",
            {"proficiency": {"a": 1.2, "b_steps": [-0.5, 1]}, "max_score": 2, "rated_model": "grm"},
            compute_graded,
            [0, 1, 2],
        ),
        (
            "propensity",
            {"proficiency": {"a": 1.2, "b": 0}, "propensity": {"a": 1, "b": 0}, "points_wrong": -1},
            lambda theta: np.array([*[expit(-1.2 * theta) / 2] * 2, expit(1.2 * theta)]),
            [0, -1, 1],
        ),
        (
            "omission",
            {"proficiency": {"a": 1.2, "b": 0}, "propensity": {"a": 1, "b": 0}},
            lambda theta: np.array([1, expit(-1.2 * theta), expit(1.2 * theta)]) / 2,
            [0, 0, 1],
        ),
    ],
)
def test_curves_match_the_model_formulas(model, fields, compute_probabilities, points):
    pool = ItemPool(model=model, items=[{"item_id": "q"} | fields])
    curves = compute_item_curves(pool, pool.items, THETA)
    for index, theta in enumerate(THETA):
        probabilities = compute_probabilities(theta)
        slopes = (compute_probabilities(theta + 1e-5) - compute_probabilities(theta - 1e-5)) / 2e-5
        assert curves.information[0, index] == pytest.approx((slopes**2 / probabilities).sum())
        assert curves.expected_scores[0, index] == pytest.approx(probabilities @ points)


def test_maximize_at_finds_the_best_form():
    pool = build_pool(12)
    information = compute_item_curves(pool, pool.items, np.array([-1.0, 1.0])).information
    best = max(information[list(form)].sum(axis=0).min() for form in combinations(range(12), 4))
    result = assemble_pool(pool, item_count=4, maximize_at=[-1, 1])
    assert result.objective == pytest.approx(best)
    assert result.bound >= best - 1e-6


def test_forms_match_a_reference_form_without_its_items():
    pool, reference = build_pool(200), [f"i{index}" for index in range(15)]
    result = assemble_pool(pool, form_count=2, item_count=15, match_item_ids=reference)
    assert set(reference).isdisjoint(list_selected(result))
    expected = compute_item_curves(pool, pool.items[:15], np.array([1.0]))
    for form in result.forms:
        (point,) = (point for point in form.curves if point.proficiency == 1)
        assert point.target_expected_score == pytest.approx(expected.expected_scores.sum())
        assert point.expected_score == pytest.approx(point.target_expected_score, abs=0.05)
        assert point.information == pytest.approx(expected.information.sum(), abs=0.05)


@pytest.mark.parametrize(("points", "expected_cut"), [({}, 3), ({"wrong": -0.25}, 2)])
def test_raw_cut_is_the_expected_score_rounded_up_to_a_possible_score(points, expected_cut):
    # Five items at P = 0.5 give 2.5 points, or 1.875 under the penalty.
    pool = build_pool(5, customize=lambda _: {"proficiency": {"a": 1, "b": 0.25}}, points=points)
    result = assemble_pool(pool, {"pass": 0.25, "unreachable": 50}, item_count=5)
    assert result.forms[0].raw_cuts == {"pass": expected_cut, "unreachable": 5}


def test_ineligible_and_overexposed_items_are_left_out():
    fields = [
        {"status": "retired"},
        {"status": "compromised"},
        {"status": "pretest"},
        {"proficiency": None},
        {"proficiency": {"a": -2, "b": 0}},
        {"exposure": 4},
    ]
    pool = build_pool(10, customize=lambda index: fields[index] if index < 6 else {"exposure": 3})
    result = assemble_pool(pool, item_count=4, max_exposure=3)
    assert list_selected(result) == ["i6", "i7", "i8", "i9"]
    assert sum(result.ineligible_item_counts.values()) == 5
    result = assemble_pool(pool, item_count=5, max_exposure=3, allow_pretest=True)
    assert list_selected(result) == ["i2", "i6", "i7", "i8", "i9"]


def test_anchors_need_a_large_sample_and_a_small_error():
    precision = [{"examinee_count": 200}, {"b_se": 0.3}, {"examinee_count": 900, "b_se": 0.5}]
    precision += [{"examinee_count": 199}] * 7
    pool = build_pool(10, customize=lambda i: {"proficiency": {"a": 1, "b": i} | precision[i]})
    assert list_selected(assemble_pool(pool, item_count=2, anchor_count=2)) == ["i0", "i1"]
    conflict = assemble_pool(pool, item_count=4, anchor_count=3).conflict
    assert (conflict.constraints, conflict.missing_item_count) == (["anchor_count"], 1)


def test_included_items_are_the_only_overlap_by_default():
    result = assemble_pool(build_pool(40), form_count=3, item_count=6, include=["i3", "i4"])
    for first, second in combinations(result.forms, 2):
        assert set(first.item_ids) & set(second.item_ids) == {"i3", "i4"}


def test_overlap_lets_a_small_pool_fill_many_forms():
    result = assemble_pool(build_pool(60), form_count=8, item_count=12, max_overlap=2)
    assert (
        max(len(set(a.item_ids) & set(b.item_ids)) for a, b in combinations(result.forms, 2)) == 2
    )


def test_conditions_ignore_case_and_select_by_topic_and_range():
    pool = build_pool(
        12,
        customize=lambda i: {
            "topics": ["all", f"T{i % 3}"],
            "attributes": {"Grade Level": f"{i}.0"},
        },
    )
    constraints = [
        {"where": {"topics": "t1", "grade_level": {"min": 4, "max": 7}}, "min": 2},
        {"where": {"grade_level": [0, "twelve"]}, "min": 1},
    ]
    result = assemble_pool(pool, item_count=3, constraints=constraints)
    assert list_selected(result) == ["i0", "i4", "i7"]
    assert result.warnings == [
        "constraints.1.where.grade_level: no eligible item has the value 'twelve'."
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        # Four forms need 16 of the 10 items of area x.
        (
            {"constraints": [{"name": "X", "where": {"area": "x"}, "min": 4}], "form_count": 4},
            (["X"], ["max_overlap"], 6),
        ),
        ({"form_count": 5}, ([], ["item_count", "max_overlap"], 5)),
        (
            {"include": ["i0", "i1"], "enemies": [["i2", "i3"], ["i0", "i1"]]},
            (["enemies.1", "include"], [], 1),
        ),
    ],
)
def test_conflict_names_its_constraints_and_the_missing_items(fields, expected):
    result = assemble_pool(build_pool(20), item_count=5, **fields)
    conflict = result.conflict
    assert (result.outcome, result.forms) == ("infeasible", [])
    assert (conflict.constraints, conflict.settings, conflict.missing_item_count) == expected


def test_pool_without_eligible_items_is_infeasible():
    pool = build_pool(3, customize=lambda _: {"status": "retired"})
    assert assemble_pool(pool, item_count=2, maximize_at=[0]).conflict.missing_item_count == 2


def test_same_seed_gives_the_same_forms():
    pool = build_pool(120)
    first, second, other = (
        assemble_pool(pool, form_count=3, item_count=8, seed=seed) for seed in (1, 1, 2)
    )
    assert first == second
    assert list_selected(first) != list_selected(other)


@pytest.mark.parametrize(("form_count", "outcomes"), [(2, {"assembled"}), (9, {"infeasible"})])
def test_timeout_at_any_point_gives_no_wrong_outcome(monkeypatch, form_count, outcomes):
    pool, results = build_pool(40), []
    for tick_count in (1, 3, 6, 9, 12, 16, 25, 60):

        def build_budget(seconds, *arguments, tick_count=tick_count):
            ticks = count()
            return Budget(seconds, *arguments, clock=lambda: seconds * (next(ticks) >= tick_count))

        monkeypatch.setattr(assembler, "Budget", build_budget)
        results.append(assemble_pool(pool, form_count=form_count, item_count=5))
    assert {result.outcome for result in results} == {"timed_out", *outcomes}
    assert "may still be feasible" in results[0].message
    assert any(
        result.stop_reason == "time_limit" and result.outcome in outcomes for result in results
    )


@pytest.mark.parametrize("cancelled_stage", ["finding feasible forms", "improving the forms"])
def test_exception_from_progress_cancels(cancelled_stage):
    def cancel(stage, fraction):
        assert 0 <= fraction <= 1
        if stage == cancelled_stage:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        assembler.run_assembly(build_pool(40), build_request(item_count=5), progress=cancel)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"item_count": 3}, "item_count"),
        ({"constraints": [{"name": "X", "where": {"area": "x"}, "min": 2}]}, "X"),
        ({"constraints": [{"name": "P", "measure": "points", "max": 1.5}]}, "P"),
        ({"enemies": [["i0", "i1"]]}, "enemies"),
        ({"all_or_none": [["i0", "i5"]]}, "all_or_none"),
        ({"include": ["i0"]}, "include"),
        ({"exclude": ["i2"]}, "exclude"),
        ({"max_overlap": 0}, "max_overlap"),
        ({"max_exposure": 1}, "max_exposure"),
        ({"anchor_count": 1}, "anchor_count"),
        ({"match_item_ids": ["i0", "i1"]}, "match_item_ids"),
        ({"sets": {"attribute": "area", "count": 1}}, "sets.count"),
        ({"sets": {"attribute": "area", "min_items": 2}}, "sets.min_items"),
        ({"sets": {"attribute": "area", "exclusive": True}}, "sets.exclusive"),
    ],
)
def test_checker_rejects_each_kind_of_violation(fields, name):
    pool = build_pool(6, customize=lambda index: {"exposure": index})
    request = build_request(**{"form_count": 2, "item_count": 2, "max_overlap": 1} | fields)
    with pytest.raises(FormCheckError, match=f"'{name}'"):
        FormChecker(pool, request, AttributeReaders(pool)).check_forms(
            [pool.items[:2], pool.items[1:3]]
        )


def test_form_that_breaks_the_request_is_never_returned(monkeypatch):
    solution = Solution("converged", np.array([[0, 1]]))
    monkeypatch.setattr(assembler, "assemble_forms", lambda *_: solution)
    with pytest.raises(FormCheckError):
        assemble_pool(build_pool(6), item_count=2, enemies=[["i0", "i1"]])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"exclude": ["i99"]}, "exclude: the pool has no item 'i99'"),
        ({"include": ["i0"]}, "'i0' is ineligible: retired"),
        ({"constraints": [{"where": {"aera": "x"}, "max": 1}]}, "no item has the attribute 'aera'"),
        ({"constraints": [{"where": {"area": {"min": 1}}, "max": 1}]}, "a range needs numbers"),
        ({"anchor_count": 1}, "no eligible item has an `examinee_count`"),
        ({"max_exposure": 1}, "no item of the pool has an `exposure`"),
    ],
)
def test_reference_to_what_the_pool_lacks_is_an_input_error(fields, message):
    pool = build_pool(6, customize=lambda index: {"status": "active" if index else "retired"})
    with pytest.raises(InputError, match=message):
        assemble_pool(pool, item_count=2, **fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"targets": []}, "exactly one of"),
        ({"form_count": 50, "item_count": 101}, "over the limit of 5,000"),
        ({"time_limit_seconds": 601}, "less than or equal to 600"),
        ({"constraints": [{"min": 3, "max": 2}]}, "must not exceed"),
        ({"constraints": [{"name": "A", "min": 1}] * 2}, "two constraints have the name"),
        ({"constraints": [{"name": "sets", "min": 1}]}, "reserved"),
        ({"enemies": [["i1", "i1"]]}, "appears twice"),
    ],
)
def test_invalid_request_is_rejected(fields, message):
    with pytest.raises(ValidationError, match=message):
        build_request(**{"item_count": 2} | fields)
