"""Predicted decision statistics against pairs of independently simulated administrations."""

import numpy as np
import pytest
from scipy.special import expit

from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, WRONG
from tests.support.exams import (
    CODES,
    draw_parameters,
    get_section_summary,
    read_exam,
    run_analysis,
    to_wide_csv,
)
from tests.support.simulation.rated import RatedParameters, build_rated_exam

EXAMINEE_COUNT = 20_000
SCALE = {"slope": 10, "intercept": 50, "decimals": 0}
STEPS = ["scoring"]


def compute_outcome_probabilities(truth, traits):
    """Return the (items, examinees) probabilities of a correct answer and of a blank."""
    a, d, c = truth.nodes.transpose(2, 0, 1)[..., None]
    events = c + (1 - c) * expit(a * traits[:, None] + d)
    if truth.model.name == "omission":
        return events[0] * events[1], 1 - events[0]
    return events[-1], (1 - events[0]) * (1 - events[-1]) * (len(events) - 1)


def assert_decisions_match(analyses, true_scores, expected_count):
    decisions = get_section_summary(analyses[0]).decisions
    assert len(decisions) == expected_count
    for decision in decisions:
        column = decision.column.removeprefix("all_")
        first, second = (
            analysis.sections["all"][column] >= decision.cut_score for analysis in analyses
        )
        true_pass, observed_pass = (
            true_scores[column] >= decision.cut_score,
            np.array([first, second]),
        )
        simulated = {
            "accuracy": (observed_pass == true_pass).mean(),
            "consistency": (first == second).mean(),
            "false_pass_share": (observed_pass & ~true_pass).mean(),
            "false_fail_share": (~observed_pass & true_pass).mean(),
        }
        assert decision.model_dump(include=set(simulated)) == pytest.approx(simulated, abs=0.01)
        if column == "score":
            near_mask = np.abs(true_scores[column] - decision.cut_score) < 0.5
            errors = (analyses[1].sections["all"][column] - true_scores[column])[near_mask]
            assert decision.standard_error == pytest.approx(errors.std(), rel=0.1)


@pytest.mark.parametrize(
    ("model", "estimator", "penalty", "forms"),
    [
        ("1pl", "eap", 0, 1),
        ("1pl", "wle", 0, 1),
        ("2pl", "eap", 0, 2),
        ("2pl", "wle", 0, 1),
        ("2pl", "eap_sum", 0, 1),
        ("3pl", "eap", 0, 1),
        ("propensity", "eap", 0.25, 1),
        ("omission", "eap", 0.25, 1),
    ],
)
def test_decisions_match_pairs_of_administrations(model, estimator, penalty, forms):
    rng = np.random.default_rng(1)
    truth = draw_parameters(model, 24, rng)
    traits = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], EXAMINEE_COUNT).T[
        -len(truth.nodes) :
    ]
    correct, blank = compute_outcome_probabilities(truth, traits)
    presented_mask = np.ones(correct.shape, dtype=bool)
    if forms == 2:
        presented_mask[:8, ::3] = False

    def administer(reference=None):
        draw = rng.random(correct.shape)
        outcomes = np.select([draw < correct, draw < correct + blank], [CORRECT, BLANK], WRONG)
        cells = np.where(presented_mask, outcomes, NOT_PRESENTED)
        exam = read_exam(to_wide_csv(cells), codes=CODES, points={"wrong": -penalty})
        source = {"calibration_id": "first"} if reference else {"model": model}
        rules = {"scale": SCALE, "cut_scores": [42, 55], "pass_rule": {"minimums": {"score": 12}}}
        return run_analysis(exam, reference, steps=STEPS, estimator=estimator, **source, **rules)

    first = administer()
    true_scores = {
        "score": ((correct - penalty * (1 - correct - blank)) * presented_mask).sum(axis=0),
        "scale_score": (50 + 10 * traits[-1]).round(),
    }
    assert_decisions_match([first, administer(first.result.calibration)], true_scores, 3)


def test_rated_items_in_a_frozen_job_with_a_higher_mean():
    rng, steps = np.random.default_rng(2), [1] * 6 + [3, 4, 4, 5]
    truth = RatedParameters.draw_parameters("gpcm", steps, rng)

    def administer(theta, reference=None, **settings):
        return run_analysis(
            build_rated_exam(truth.draw(theta, rng), steps), reference, steps=STEPS, **settings
        )

    calibration = administer(rng.normal(size=EXAMINEE_COUNT), model="2pl").result.calibration
    theta, grades = rng.normal(0.6, 0.8, EXAMINEE_COUNT), {"A": 17, "B": 9}
    settings = {
        "calibration_id": "earlier",
        "cut_scores": [-0.5],
        "grades": {"on": "all_score", "minimums": grades, "otherwise": "F"},
    }
    analyses = [administer(theta, calibration, **settings) for _ in range(2)]
    expected = sum(
        np.arange(len(item_curves)) @ item_curves for item_curves in truth.compute_curves(theta)
    )
    assert_decisions_match(analyses, {"score": expected, "proficiency": theta}, 3)
    assert [decision.grade for decision in get_section_summary(analyses[0]).decisions] == [
        None,
        *grades,
    ]
