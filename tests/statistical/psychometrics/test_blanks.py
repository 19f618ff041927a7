"""Coverage of the bounds on blanks, and error rates of the gap, in 200 simulated exams each."""

import numpy as np
import pytest

from examlens.psychometrics.classical.blanks import (
    SuccessBounds,
    assign_strata,
    compute_blank_gap,
    compute_count_limits,
    explain_score_spread,
    sum_blanks_by_examinee,
)
from tests.support.simulation.penalty import simulate_threshold_exam

EXAM_COUNT = 200


@pytest.mark.parametrize("choice_count", [2, 5])
def test_the_bounds_contain_the_points_forgone_and_the_pass_count(choice_count):
    points, passes, rng = [], [], np.random.default_rng(0)
    for seed in range(EXAM_COUNT):
        exam = simulate_threshold_exam(seed, choice_count, examinee_count=1000)
        outcomes, strata = exam.outcomes, assign_strata(exam.compute_points().sum(axis=0))
        ones, blank_counts = np.ones(len(exam.is_blank)), exam.is_blank.sum(axis=0)
        bounds = SuccessBounds.from_outcomes(outcomes, strata, ones / choice_count)
        forgone = np.where(exam.is_correct, 1, -exam.penalty)[exam.is_blank].sum()
        points.append([*bounds.sum_over_blanks(ones, -exam.penalty * ones), forgone])

        correct_counts, limits = exam.compute_points(penalty=0).sum(axis=0), []
        minimum = np.median(exam.is_correct.sum(axis=0))
        for table in (bounds.low, bounds.high):
            probability = sum_blanks_by_examinee(outcomes, strata, table) / blank_counts.clip(1)
            draws = rng.binomial(blank_counts, probability.clip(0, 1), (30, len(strata)))
            limits += compute_count_limits((correct_counts + draws >= minimum).sum(axis=0), 30)
        passes.append([min(limits), max(limits), (exam.is_correct.sum(axis=0) >= minimum).sum()])
    for name, rows, max_width in (("points", points, 5), ("pass rate", passes, 0.25)):
        low, high, truth = np.array(rows).T / 1000
        coverage = np.mean((low <= truth) & (truth <= high))
        print(f"{name}: {coverage=:.3f}", *(f"{x.mean():.3f}" for x in (low, truth, high)))
        assert coverage >= 0.95
        assert np.mean(high - low) < max_width


def simulate_gaps(choice_count, penalty=None, **difference):
    gaps = []
    for seed in range(EXAM_COUNT):
        exam = simulate_threshold_exam(seed, choice_count, **difference)
        strata, points = (
            assign_strata(exam.compute_points(penalty).sum(axis=0)),
            exam.compute_points(),
        )
        halves = np.array([points[half::2].sum(axis=0) for half in (0, 1)])
        gaps.append(compute_blank_gap(exam.is_blank.mean(axis=0), strata, exam.is_focal, halves))
    flag_rate, means = np.mean([gap.is_flagged(1) for gap in gaps]), np.mean(gaps, axis=0)
    print(f"{choice_count=} {difference} {flag_rate=:.3f} gap, se, p, bias:", means.round(4))
    return flag_rate, means[0]


@pytest.mark.parametrize(("choice_count", "caution"), [(2, 0.285), (5, 0.31)])
def test_a_gap_caused_by_caution_is_flagged(choice_count, caution):
    flag_rate, mean_gap = simulate_gaps(choice_count, caution=caution)
    assert mean_gap == pytest.approx(0.03, abs=0.002)
    assert flag_rate >= 0.8


@pytest.mark.parametrize(
    ("choice_count", "penalty", "knowledge"),
    [(2, None, -0.5), (5, None, -0.5), (5, 1, 0.5), (2, 0.25, 0.5)],
)
def test_a_difference_in_knowledge_is_not_flagged(choice_count, penalty, knowledge):
    flag_rate, _ = simulate_gaps(choice_count, penalty, knowledge=knowledge)
    assert flag_rate <= 0.07


def test_the_spread_recovers_a_known_effect_of_propensity():
    rng = np.random.default_rng(0)
    proficiency, specific, noise = rng.normal(size=(3, 50_000))
    propensity = 0.6 * proficiency + 0.8 * specific
    scores = 5 * proficiency + proficiency**2 + 2.5 * propensity + noise
    spread = explain_score_spread(scores, proficiency, propensity)
    assert tuple(spread) == pytest.approx((5**0.5, 0.8, 2.5), abs=0.02)
