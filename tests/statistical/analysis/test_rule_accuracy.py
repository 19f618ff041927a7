"""The accuracy of composites and whole pass rules, against two simulated administrations."""

import re

import numpy as np
import pytest
from scipy.special import expit

from examlens.analysis.data.scores import RAW_CUT
from examlens.psychometrics.models.definitions import NOT_PRESENTED
from examlens.report.page import render_report
from tests.support.exams import (
    CODES,
    draw_parameters,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

ITEM_COUNT = 20
ITEMS = "item_id,section\n" + "".join(
    f"q{index},{'AB'[index // ITEM_COUNT]}\n" for index in range(2 * ITEM_COUNT)
)
SCALE = {"slope": 100, "intercept": 500}


def simulate_exams(examinee_count, correlation, absent_count=0):
    """Return two administrations, and each section's true proficiencies and true raw scores."""
    rng = np.random.default_rng(0)
    theta = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], examinee_count).T
    sections = [draw_parameters("2pl", ITEM_COUNT, rng).nodes[0] for _ in theta]
    probabilities = np.vstack(
        [
            expit(nodes[:, [0]] * row + nodes[:, [1]])
            for nodes, row in zip(sections, theta, strict=True)
        ]
    )
    exams = []
    for _ in range(2):
        outcomes = 2 + (rng.random(probabilities.shape) < probabilities)
        outcomes[ITEM_COUNT:, :absent_count] = NOT_PRESENTED
        exams.append(read_exam(to_wide_csv(outcomes), ITEMS, codes=CODES))
    return exams, theta, probabilities.reshape(2, ITEM_COUNT, -1).sum(axis=1)


def assert_matches(estimate, truly_passed, first, second):
    observed = np.array([first, second])
    assert estimate.false_pass_share == pytest.approx((observed & ~truly_passed).mean(), abs=0.01)
    assert estimate.false_fail_share == pytest.approx((~observed & truly_passed).mean(), abs=0.01)
    assert estimate.accuracy == pytest.approx((observed == truly_passed).mean(), abs=0.01)
    assert estimate.consistency == pytest.approx((first == second).mean(), abs=0.015)
    assert estimate.expected_pass_share == pytest.approx(observed.mean(), abs=0.015)


@pytest.mark.parametrize(("correlation", "absent_count"), [(0.2, 0), (0.85, 1500)])
def test_a_composite_a_total_and_the_whole_rule(correlation, absent_count):
    exams, theta, true_scores = simulate_exams(12_000, correlation, absent_count)
    settings = {
        "scale": SCALE,
        "composites": {"mean": {"weights": {"A_scale_score": 0.7, "B_scale_score": 0.3}}},
        "pass_rule": {"minimums": {"mean": 480, "A_score": 8, "B_proficiency": -0.4}},
        "grades": {"minimums": {"merit": 25}},
    }
    first = run_analysis(exams[0], model="2pl", **settings)
    second = run_analysis(exams[1], first.result.calibration, calibration_id="cal_1")
    has_both = np.arange(12_000) >= absent_count
    true_mean = 500 + 70 * theta[0] + 30 * theta[1]
    means = [analysis.release["composite:mean"][has_both] for analysis in (first, second)]
    for summary in (first.result.summary, second.result.summary):
        composite, total = summary.decisions
        assert_matches(composite, true_mean[has_both] >= 480, *(mean >= 480 for mean in means))
        is_near = np.abs(true_mean[has_both] - 480) < 15
        expected_error = (means[0] - means[1])[is_near].std() / np.sqrt(2)
        assert composite.standard_error == pytest.approx(expected_error, rel=0.1)
        assert_matches(
            total,
            true_scores[0] + has_both * true_scores[1] >= 25,
            *(analysis.total["score"] >= 25 for analysis in (first, second)),
        )
        assert_matches(
            summary.pass_rule_accuracy,
            has_both & (true_mean >= 480) & (true_scores[0] >= 8) & (theta[1] >= -0.4),
            *(analysis.release["passed"] == 1 for analysis in (first, second)),
        )


def list_decision_labels(analysis):
    report = render_report(analysis.result.summary, analysis.result.items)
    table = report.split('id="decisions"')[1].split("</table>")[0]
    return re.findall(r">(Pass|One minimum)<", table)


def test_the_report_labels_only_the_whole_rule_as_pass():
    (exam, _), _, _ = simulate_exams(300, 0.6)
    both = run_analysis(exam, pass_rule={"minimums": {"A_score": 8, "B_score": 8}})
    assert list_decision_labels(both) == ["Pass", "One minimum", "One minimum"]
    with_count = run_analysis(exam, pass_rule={"minimums": {"A_score": 8, "correct": 20}})
    assert with_count.result.summary.pass_rule_accuracy is None
    assert list_decision_labels(with_count) == ["One minimum"]


@pytest.mark.parametrize("model", ["propensity", "omission", "2pl"])
def test_a_redundant_minimum_reproduces_the_exact_accuracy_under_a_penalty(model):
    rng = np.random.default_rng(0)
    outcomes, _ = simulate(draw_parameters("propensity", 25, rng), 2000, rng)
    exam = read_exam(to_wide_csv(outcomes), codes=CODES, points={"wrong": -0.3333})
    minimums = {"all_scale_score": 480, "score": -100}
    summary = run_analysis(
        exam, model=model, scale=SCALE, pass_rule={"minimums": minimums}
    ).result.summary
    exact = summary.sections["all"].decisions[0]
    for name, value in summary.pass_rule_accuracy:
        assert value == pytest.approx(getattr(exact, name), abs=0.015), name


def test_a_standard_in_two_sections_counts_as_its_two_raw_cuts():
    (exam, _), _, _ = simulate_exams(500, 0.6)
    cuts = {name: {"proficiency": -0.5} for name in "AB"}
    by_standard = run_analysis(exam, model="2pl", pass_rule={"standard": "entry", "cuts": cuts})
    minimums = {f"{name}_score": by_standard.sections[name][RAW_CUT][0] for name in "AB"}
    by_minimums = run_analysis(exam, model="2pl", pass_rule={"minimums": minimums})
    expected = by_minimums.result.summary.pass_rule_accuracy.model_dump()
    actual = by_standard.result.summary.pass_rule_accuracy.model_dump()
    assert actual == pytest.approx(expected, abs=0.001)
    assert list_decision_labels(by_standard) == ["Pass", "One minimum", "One minimum"]
