"""The default stopping rule reaches the maximum, and the EM step is nearly a Newton step."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from examlens.psychometrics.covariance.method_selection import compute_covariances
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.estimation.lbfgs import LbfgsHistory
from examlens.psychometrics.estimation.objective import Objective
from examlens.psychometrics.estimation.optimizer import Optimizer
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MODELS
from tests.support.exams import draw_outcomes


def fit_outcomes(model, examinee_count, item_count):
    response_data = ResponseData.from_responses(draw_outcomes(model, examinee_count, item_count))
    fitted = calibrate(response_data, MODELS[model])
    return fitted, Objective(response_data, fitted.constraints)


@pytest.mark.parametrize("examinee_count", [400, 12_000, 70_000])
@pytest.mark.parametrize("item_count", [9, 35])
@pytest.mark.parametrize("model", MODELS)
def test_estimates_are_within_a_tenth_of_an_error_of_the_maximum(model, item_count, examinee_count):
    fitted, objective = fit_outcomes(model, examinee_count, item_count)
    with patch.object(Objective, "dtype", np.float64):
        optimizer = Optimizer(objective, lambda: None, tolerance_factor=1e-3)
        maximum = optimizer.run(fitted.parameters, LbfgsHistory())
    covariances, _ = compute_covariances(maximum, objective.response_data)
    errors = np.concatenate([np.sqrt(np.einsum("nii->ni", c)).ravel() for c in covariances])
    assert fitted.converged and maximum.converged
    assert (np.abs(fitted.parameters.values - maximum.parameters.values) < errors / 10).all()


@pytest.mark.parametrize("model", ["2pl", "3pl", "propensity"])
def test_missing_information_brings_the_em_step_closer_to_a_newton_step(model):
    fitted, objective = fit_outcomes(model, 20_000, 25)
    parameters, grids = fitted.parameters, objective.build_grids(fitted.parameters)
    directions = np.eye(len(fitted.constraints.free))[fitted.constraints.free]
    with patch.object(Objective, "dtype", np.float64):
        state = objective.evaluate(parameters, grids)
        gradients = [
            objective.evaluate(
                parameters.with_vector(state.vector + 1e-6 * direction), grids
            ).gradient
            for direction in directions
        ]
    hessian = (state.gradient - np.array(gradients)) / 1e-6

    def compute_mean_squared_error(state):
        """The eigenvalues are 1 for a Newton step."""
        products = [state.compute_em_step(row) for row in hessian]
        return np.mean((np.linalg.eigvals(products @ directions.T).real - 1) ** 2)

    derivatives = replace(state.derivatives, missing_information=None)
    uncorrected = objective.build_state(parameters, grids, derivatives)
    assert compute_mean_squared_error(state) < compute_mean_squared_error(uncorrected) / 3
