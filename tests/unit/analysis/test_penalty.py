"""The penalty analysis, against direct calculations and against uploads with other points."""

import numpy as np
import polars as pl
import pytest

import examlens
from examlens.core.errors import InputError
from examlens.psychometrics.classical.blanks import sum_blanks_by_examinee
from examlens.psychometrics.data.code_matrix import SparseCodeMatrix
from tests.support.simulation.penalty import simulate_threshold_exam

EXAM = simulate_threshold_exam(1, 5, 600, 20, caution=0.8)
RESPONSES = EXAM.to_responses()
ITEMS = EXAM.to_items(section=["A"] * 12 + ["B"] * 8, topics=["algebra", "logic"] * 10)
RULES = {
    "composites": {"final": {"weights": {"A_score": 2, "B_score": 1}}},
    "pass_rule": {"minimums": {"final": 18, "topic_logic": 4}},
    "ranking": {"by": ["final", "correct"]},
}
ON_SCALE = {
    "steps": ["scoring"],
    "scale": {"slope": 100, "intercept": 500},
    "pass_rule": {"minimums": {"A_scale_score": 480}},
}


def run_analysis(responses=RESPONSES, items=ITEMS, points=None, **job):
    options = {"points": points or {"wrong": -0.25}}
    return examlens.analyze(responses, items, options=options, job={"steps": ["profiles"]} | job)


def build_settings(blanks, points=None, **settings):
    scenario = {"points": points or {"wrong": 0}, "blanks": blanks}
    return {"attribute": "sex", "top_count": 50, "scenarios": {"new": scenario}} | settings


def compare_results(before, after, mask):
    """Compute a scenario's figures from two examinee tables."""
    before, after = before.filter(mask), after.filter(mask)
    was_top, is_top = before["rank"] <= 50, after["rank"] <= 50
    gains = before["rank"].cast(int) - after["rank"].cast(int)
    return {
        "mean_score": after["score"].mean(),
        "score_change": (after["score"] - before["score"]).mean(),
        "passed_count": after["passed"].sum(),
        "newly_passed_count": (after["passed"] & ~before["passed"]).sum(),
        "newly_failed_count": (before["passed"] & ~after["passed"]).sum(),
        "top_count": is_top.sum(),
        "entered_top_count": (is_top & ~was_top).sum(),
        "left_top_count": (was_top & ~is_top).sum(),
        "rank_gain": gains.mean(),
        "absolute_rank_change": gains.abs().mean(),
    }


def iter_figures(result, other_result):
    """Yield each figure's name, its bounds, and its value in `other_result`."""
    scenario = result.penalty_analysis.scenarios["new"]
    for group, outcome in {None: scenario, **scenario.groups}.items():
        mask = RESPONSES["sex"] == group if group else RESPONSES["sex"].is_not_null()
        for name, value in compare_results(result.examinees, other_result.examinees, mask).items():
            yield name, getattr(outcome, name), value


def test_the_default_analysis_matches_a_direct_calculation():
    analysis = run_analysis(items=EXAM.to_items()).penalty_analysis
    section, scores = analysis.sections["all"], EXAM.compute_points().sum(axis=0)
    assert (section.break_even_probability, section.blind_guess_points) == (0.2, 0)
    edges, high = np.sort(scores)[30::30], 0
    strata = (scores[:, None] >= edges).sum(axis=1)
    for item, examinee in np.argwhere(EXAM.is_blank):
        has_answered = ~EXAM.is_blank[item]
        peers = has_answered & (strata == strata[examinee])
        probability = EXAM.is_correct[item, peers if peers.any() else has_answered].mean()
        high += 1.25 * max(probability, 0.2) - 0.25
    assert section.points_forgone.low == 0
    assert section.points_forgone.high == pytest.approx(high / 600, abs=1e-6)


def test_only_sections_and_jobs_with_a_penalty_are_analyzed():
    items = ITEMS.with_columns(points_wrong=pl.Series([None] * 12 + [0] * 8))
    assert list(run_analysis(items=items).penalty_analysis.sections) == ["A"]
    assert run_analysis(points={"wrong": 0}).penalty_analysis is None
    assert run_analysis(steps=["calibration"]).penalty_analysis is None


@pytest.mark.parametrize(
    ("points", "rules"),
    [({"wrong": 0}, RULES), ({"wrong": -0.3333, "blank": 0.1}, RULES), ({"wrong": 0}, ON_SCALE)],
)
def test_a_scenario_with_blanks_kept_equals_an_upload_with_its_points(points, rules):
    result = run_analysis(penalty_analysis=build_settings("kept", points), **rules)
    upload = run_analysis(points=points, **rules)
    for name, bounds, expected in iter_figures(result, upload):
        assert bounds.low == bounds.high == pytest.approx(expected, abs=1e-6), name
    section = result.penalty_analysis.sections["B"].scenarios["new"]
    assert section.mean_score.low == pytest.approx(upload.examinees["B_score"].mean(), abs=1e-6)
    assert result.examinees.equals(run_analysis(**rules).examinees)


@pytest.mark.parametrize("rules", [RULES, {"pass_rule": {"minimums": {"score": 12}}}])
def test_the_bounds_contain_the_results_of_the_withheld_answers(rules):
    result = run_analysis(penalty_analysis=build_settings("answered"), **rules)
    truth = run_analysis(EXAM.to_responses(answer_blanks=True), points={"wrong": 0}, **rules)
    for name, bounds, expected in iter_figures(result, truth):
        if name != "absolute_rank_change":  # not monotone in the probability of success
            assert bounds.low <= expected <= bounds.high, name
    passes = result.penalty_analysis.scenarios["new"].passed_count
    assert passes.high - passes.low < 0.3 * 600
    shuffled = RESPONSES.sample(fraction=1, shuffle=True, seed=0)
    other = run_analysis(shuffled, penalty_analysis=build_settings("answered"), **rules)
    assert other.penalty_analysis.scenarios["new"].passed_count == passes


def test_a_pass_on_a_scale_score_is_not_invented_for_answered_blanks():
    result = run_analysis(penalty_analysis=build_settings("answered"), **ON_SCALE)
    scenario = result.penalty_analysis.scenarios["new"]
    assert scenario.passed_count is None
    assert "pass_rule" in scenario.obstacle
    assert scenario.top_count.high >= 50


def test_a_small_group_is_withheld_and_cannot_be_derived():
    responses = RESPONSES.with_columns(sex=pl.Series(["X", "X", *RESPONSES["sex"][2:]]))
    settings = build_settings("kept", reference="M")
    analysis = run_analysis(responses, penalty_analysis=settings).penalty_analysis
    groups = analysis.sections["A"].groups
    assert groups["X"].withheld
    assert groups["X"].blank_rate is groups["X"].blank_gap is None
    assert groups["F"].flagged
    expected = EXAM.is_blank[:12, 3::2].mean()
    assert groups["F"].blank_rate.mean == pytest.approx(expected, abs=1e-6)
    assert list(analysis.scenarios["new"].groups.values()).count(None) == 2


def test_absent_examinees_leave_no_blanks():
    absent = pl.DataFrame({"id": [f"absent{index}" for index in range(40)], "sex": ["F"] * 40})
    responses, settings = pl.concat([RESPONSES, absent], how="diagonal"), {"reference": "M"}
    first, second = (
        run_analysis(frame, penalty_analysis=build_settings("kept", **settings)).penalty_analysis
        for frame in (RESPONSES, responses)
    )
    assert first == second


def test_items_with_their_own_points_need_an_explicit_override():
    items = ITEMS.with_columns(points_wrong=-0.25)
    with pytest.raises(InputError) as error:
        run_analysis(items=items, penalty_analysis=build_settings("kept"))
    assert "override_items" in error.value.faults[0].message
    settings = build_settings("kept", {"wrong": 0, "override_items": True})
    scenario = run_analysis(items=items, penalty_analysis=settings).penalty_analysis.scenarios[
        "new"
    ]
    expected = EXAM.compute_points(penalty=0).sum(axis=0).mean()
    assert scenario.mean_score.low == pytest.approx(expected, abs=1e-6)


def test_sparse_answers_give_the_same_sums():
    rng = np.random.default_rng(0)
    strata, table = rng.integers(4, size=600), rng.random((20, 4))
    expected = (table[:, strata] * EXAM.is_blank).sum(axis=0)
    for outcomes in (EXAM.outcomes, SparseCodeMatrix(EXAM.outcomes.to_sparse())):
        assert sum_blanks_by_examinee(outcomes, strata, table) == pytest.approx(expected)
