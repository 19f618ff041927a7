"""Steps that are computed on a sample must reach the maximum of the whole cohort's objective."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from examlens.psychometrics.covariance.method_selection import compute_covariances
from examlens.psychometrics.estimation import calibration, optimizer
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.estimation.lbfgs import LbfgsHistory
from examlens.psychometrics.estimation.objective import Objective
from examlens.psychometrics.estimation.optimizer import Optimizer
from examlens.psychometrics.estimation.surrogate import SurrogateObjective
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, MODELS, NOT_PRESENTED, WRONG
from examlens.psychometrics.models.quadrature import build_calibration_grids
from tests.support.exams import draw_outcomes

EXAMINEE_COUNT, ITEM_COUNT = 90_000, 12


def draw_response_data(model_name, design):
    rng = np.random.default_rng(0)
    outcomes = draw_outcomes(model_name, EXAMINEE_COUNT, ITEM_COUNT)
    if design == "weighted groups":
        weights, groups = rng.uniform(0.5, 2, EXAMINEE_COUNT), rng.integers(2, size=EXAMINEE_COUNT)
        return ResponseData.from_responses(outcomes, weights, groups)
    if design == "rare item":
        outcomes[0, 60:] = NOT_PRESENTED
    if design == "misfit":  # a tenth of the examinees never omit an item
        outcomes[:, ::10][outcomes[:, ::10] == BLANK] = WRONG
    return ResponseData.from_responses(outcomes)


def assert_same_maximum(actual, expected, response_data):
    assert actual.converged
    node_covariances, _ = compute_covariances(expected, response_data)
    errors = np.concatenate([np.sqrt(np.einsum("nii->ni", c)).ravel() for c in node_covariances])
    assert (np.abs(actual.parameters.values - expected.parameters.values) < errors / 10).all()
    grids = build_calibration_grids(expected.parameters)
    objective = Objective(response_data, expected.constraints)
    with patch.object(Objective, "dtype", np.float64):
        actual_value, expected_value = (
            objective.evaluate(fit.parameters, grids).value for fit in (actual, expected)
        )
    assert (actual_value - expected_value) * response_data.size > -0.01


@pytest.mark.parametrize(
    ("model_name", "design"),
    [
        ("propensity", "complete"),
        ("omission", "weighted groups"),
        ("propensity", "rare item"),
        ("propensity", "misfit"),
        ("3pl", "complete"),
    ],
)
def test_surrogate_steps_reach_the_same_maximum(model_name, design):
    response_data = draw_response_data(model_name, design)
    with patch.object(calibration, "SURROGATE_EXAMINEES_PER_PARAMETER", np.inf):
        expected = calibrate(response_data, MODELS[model_name])
    with patch.object(optimizer, "SurrogateObjective", wraps=SurrogateObjective) as spy:
        actual = calibrate(response_data, MODELS[model_name])
    assert spy.from_state.called
    assert_same_maximum(actual, expected, response_data)
    if design == "complete":
        assert actual.iterations < expected.iterations


def test_an_unrepresentative_sample_does_not_change_the_maximum():
    response_data = draw_response_data("propensity", "complete")
    expected = calibrate(response_data, MODELS["propensity"])
    start = replace(expected.parameters, values=0.8 * expected.parameters.values)
    run = Optimizer(Objective(response_data, expected.constraints), lambda: None).run_with_surrogate
    actual = run(start, LbfgsHistory(), response_data.take(np.arange(5)))
    assert_same_maximum(actual, expected, response_data)
