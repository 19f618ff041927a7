"""The approximations for long tests match the exact methods."""

from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

from examlens.psychometrics.covariance import examinee_gradients, method_selection
from examlens.psychometrics.covariance.full_matrix import compute_full_covariance
from examlens.psychometrics.covariance.low_rank import (
    compute_expected_blocks,
    compute_low_rank_covariance,
)
from examlens.psychometrics.covariance.standard_errors import (
    compute_standard_errors,
    summarize_covariances,
)
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.quadrature import Grid
from examlens.psychometrics.models.raw_scores import (
    compute_score_probabilities,
    list_possible_scores,
)
from examlens.psychometrics.scoring.eap_sum import EapSum
from tests.support.exams import TrueParameters, draw_parameters, simulate

ITEMS = method_selection.LONG_TEST_ITEMS


def fail_on_full_matrix(*_):
    pytest.fail("compute_full_covariance was called")


@pytest.mark.parametrize(
    ("model", "design"),
    [
        ("propensity", "plain"),
        ("3pl", "plain"),
        ("1pl", "groups"),
        ("2pl", "anchors"),
        ("2pl", "speeded"),
        ("3pl", "speeded"),
    ],
)
def test_low_rank_errors_match_the_full_matrix(model, design, monkeypatch):
    """Both use the same sample, which is large enough for the full matrix to have little noise."""
    rng = np.random.default_rng(0)
    truth = draw_parameters(model, ITEMS, rng)
    outcomes, _ = simulate(truth, 3000, rng)
    outcomes[-20:, :200] = 0  # not reached
    if design == "speeded":  # close to both limits of a long test's density
        outcomes[-50:, :1450] = 0
    response_data = ResponseData.from_responses(
        outcomes, groups=np.arange(3000) % 2 if design == "groups" else None
    )
    anchors = (
        truth.parameters.select_nodes(np.arange(ITEMS)[None] < 10) if design == "anchors" else None
    )
    fitted = calibrate(response_data, truth.model, fixed=anchors)
    sample = method_selection._simulate_sample(
        fitted, response_data, 120_000 if model == "3pl" else 60_000
    )
    monkeypatch.setattr(method_selection, "_select_sample", lambda *_, **__: sample)

    monkeypatch.setattr(method_selection, "MANY_PARAMETERS", np.inf)
    expected = asdict(compute_standard_errors(fitted, response_data))
    monkeypatch.setattr(method_selection, "MANY_PARAMETERS", 100)
    monkeypatch.setattr(method_selection, "RARE_EVENTS", 0)  # so that the sample gives the blocks
    monkeypatch.setattr(method_selection, "compute_full_covariance", fail_on_full_matrix)
    for name, errors in asdict(compute_standard_errors(fitted, response_data)).items():
        np.testing.assert_allclose(errors, expected[name], rtol=0.02, err_msg=name)


@pytest.mark.parametrize("model", ["propensity", "3pl"])
def test_expected_blocks_match_the_full_matrix_of_a_large_sample(model):
    """The full matrix's own sampling error is about 0.5%."""
    rng = np.random.default_rng(0)
    truth = draw_parameters(model, ITEMS, rng)
    response_data = ResponseData.from_responses(simulate(truth, 120_000, rng)[0])
    fitted, size = calibrate(response_data, truth.model), response_data.size
    blocks = compute_expected_blocks(fitted, response_data)
    actual, expected = (
        summarize_covariances(fitted.parameters, *covariances)
        for covariances in (
            compute_low_rank_covariance(fitted, response_data.subsample(60), size, blocks),
            compute_full_covariance(fitted, response_data, size),
        )
    )
    for name in ("slope", "difficulty", *["lower_asymptote"] * (model == "3pl")):
        relative_errors = getattr(actual, name) / getattr(expected, name) - 1
        assert np.sqrt(np.mean(relative_errors**2)) < 0.015, name


@pytest.mark.parametrize("model", ["propensity", "3pl"])
def test_factored_derivative_tables_give_the_same_errors(model, monkeypatch):
    rng = np.random.default_rng(0)
    truth = draw_parameters(model, 400, rng)
    truth.nodes[-1, :3, :2] = [[4, 1], [1.5, 6], [0.1, 0]]  # steep, very easy and flat
    response_data = ResponseData.from_responses(simulate(truth, 1500, rng)[0])
    fitted = calibrate(response_data, truth.model)
    gradients = examinee_gradients.ExamineeGradients(fitted, 400)
    assert any(basis is not None for _, basis in gradients._factored_tables)
    actual = asdict(compute_standard_errors(fitted, response_data))
    monkeypatch.setattr(examinee_gradients, "MIN_FACTORED_POINTS", np.inf)
    for name, errors in asdict(compute_standard_errors(fitted, response_data)).items():
        np.testing.assert_allclose(actual[name], errors, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("examinee_count", [1500, 6000])
def test_low_rank_intervals_cover_the_true_values(examinee_count, monkeypatch):
    monkeypatch.setattr(method_selection, "compute_full_covariance", fail_on_full_matrix)
    rng, covered = np.random.default_rng(0), []
    for _ in range(12):
        truth = draw_parameters("propensity", 260, rng)
        response_data = ResponseData.from_responses(simulate(truth, examinee_count, rng)[0])
        fitted = calibrate(response_data, truth.model)
        errors = compute_standard_errors(fitted, response_data)
        (a, d, _), (true_a, true_d, _) = (
            TrueParameters.from_parameters(fitted.parameters).nodes.T,
            truth.nodes.T,
        )
        z = [(a - true_a) / errors.slope.T, (d / a - true_d / true_a) / errors.difficulty.T]
        covered.append(np.mean(np.abs(z) < 1.96, axis=(1, 2)))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_extreme_score_probabilities_keep_their_relative_precision():
    correct_probability = np.array([0.01, 0.3, 0.7, 0.999])
    probabilities = np.broadcast_to(
        np.array([1 - correct_probability, correct_probability])[:, None, :, None], (2, 1001, 4, 1)
    )
    scores, actual = compute_score_probabilities(probabilities, np.tile([-1.0, 2.0], (1001, 1)))
    assert scores.tolist() == list(range(-1001, 2003, 3))
    expected = binom.pmf(np.arange(1002)[:, None], 1001, correct_probability)
    np.testing.assert_allclose(actual[..., 0], expected, rtol=1e-9, atol=1e-240)


def test_every_row_of_a_long_table_is_the_posterior_given_the_number_correct():
    truth = draw_parameters("propensity", 600, np.random.default_rng(0))
    truth.nodes[-1] = [1.3, 0.4, 0]
    grid = Grid(401, -8, 8)
    estimator = EapSum(truth.parameters, grid, np.tile([0.0, 0, 0, 1], (600, 1)))
    scores, (means, _) = estimator.build_table(tuple(range(600)), ())
    joint = binom.pmf(scores[:, None], 600, expit(1.3 * grid.theta + 0.4))
    joint *= np.exp(-(grid.theta**2) / 2)
    assert scores.tolist() == list(range(601))
    np.testing.assert_allclose(means, joint @ grid.theta / joint.sum(axis=1), atol=1e-9)


def test_possible_scores_exclude_unreachable_sums():
    amounts = [np.array([-0.5, 1.0]), np.array([0.0, 2.0]), np.array([0.0, 2.0])]
    assert list_possible_scores(amounts).tolist() == [-0.5, 1, 1.5, 3, 3.5, 5]
