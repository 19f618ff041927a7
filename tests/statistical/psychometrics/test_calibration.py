import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examlens.psychometrics.estimation import optimizer
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.objective import Objective
from examlens.psychometrics.likelihood.expectation import compute_expected_counts
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, CORRECT, MODELS, WRONG
from examlens.psychometrics.models.priors import Priors
from examlens.psychometrics.models.quadrature import SCORING_SPACING, build_scoring_grids
from examlens.psychometrics.scoring.eap import Eap
from tests.support import reference
from tests.support.exams import TrueParameters, draw_outcomes, draw_parameters, simulate

seeds = st.integers(0, 2**32 - 1)
models = st.sampled_from(list(MODELS))


def compute_scores(truth, outcomes, spacing=SCORING_SPACING, cuts=()):
    estimator = Eap(truth.parameters, build_scoring_grids(truth.parameters, spacing))
    return estimator.compute_scores(ResponseData.from_responses(outcomes), None, cuts)


def run_e_step(truth, outcomes, dtype=np.float64):
    quadrature = Quadrature(truth.parameters, build_scoring_grids(truth.parameters), dtype)
    return compute_expected_counts(quadrature, ResponseData.from_responses(outcomes), by_point=True)


@pytest.mark.parametrize("model", MODELS)
def test_calibration_matches_the_reference_maximum(model):
    outcomes = draw_outcomes(model, 3000, 4, seed=1)
    outcomes[0, :400] = outcomes[3, 400:700] = 0
    fitted = calibrate(ResponseData.from_responses(outcomes), MODELS[model])
    actual = (
        TrueParameters.from_parameters(fitted.parameters).nodes,
        fitted.parameters.population.correlation,
    )
    expected = reference.calibrate(model, outcomes)
    assert fitted.converged
    assert (
        reference.compute_objective(model, *actual, outcomes)
        > reference.compute_objective(model, *expected, outcomes) - 1e-3
    )
    np.testing.assert_allclose(actual[0], expected[0], atol=0.01)
    assert actual[1] == pytest.approx(expected[1], abs=0.002)


@given(models, seeds, st.floats(-0.9, 0.9), st.floats(0, 0.6))
def test_scores_and_likelihood_agree_with_the_reference(model, seed, correlation, missing):
    rng = np.random.default_rng(seed)
    parameters = draw_parameters(model, 8, rng, correlation)
    outcomes, _ = simulate(parameters, 25, rng)
    outcomes[1:] *= rng.random(outcomes[1:].shape) > missing
    actual, reference_arguments = (
        compute_scores(parameters, outcomes),
        (model, parameters.nodes, parameters.correlation, outcomes),
    )
    np.testing.assert_allclose(
        [actual.mean, actual.sd], reference.compute_eap(*reference_arguments), atol=2e-5
    )
    assert run_e_step(parameters, outcomes).log_likelihood == pytest.approx(
        reference.compute_log_likelihood(*reference_arguments, 61), abs=1e-4
    )


@pytest.mark.parametrize("model", ["propensity", "omission", "2pl", "3pl"])
def test_the_gradient_is_that_of_the_objective(model):
    rng = np.random.default_rng(2)
    parameters = draw_parameters(model, 5, rng)
    response_data = ResponseData.from_responses(
        simulate(parameters, 150, rng)[0] * (rng.random((5, 150)) > 0.2)
    )
    parameters = parameters.parameters
    anchored = np.broadcast_to(np.arange(5) == 0, parameters.active_mask.shape)
    priors = Priors.from_counts(np.array([150, 150, 30, 90, 400]), np.array([5, 2, 3, 4, 5]))
    constraints, grids = (
        Constraints.from_parameters(parameters, anchored, priors),
        build_scoring_grids(parameters),
    )
    state = Objective(response_data, constraints).evaluate(parameters, grids)
    for step in np.eye(len(state.vector))[constraints.free] * 1e-6:
        up, down = (
            Objective(response_data, constraints)
            .evaluate(parameters.with_vector(state.vector + offset), grids)
            .value
            for offset in (step, -step)
        )
        assert state.gradient @ step / 1e-6 == pytest.approx((up - down) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_a_large_exam_recovers_its_parameters(model):
    rng = np.random.default_rng(3)
    truth = draw_parameters(model, 20, rng)
    fitted = calibrate(ResponseData.from_responses(simulate(truth, 200_000, rng)[0]), truth.model)
    assert fitted.converged
    assert (
        np.sqrt(
            np.mean((TrueParameters.from_parameters(fitted.parameters).nodes - truth.nodes) ** 2)
        )
        < 0.05
    )
    assert fitted.parameters.population.correlation == pytest.approx(truth.correlation, abs=0.02)


@pytest.mark.parametrize(
    ("model", "items", "correlation"),
    [
        ("2pl", 1200, 0),
        ("3pl", 1200, 0),
        ("propensity", 1000, 0.5),
        ("propensity", 30, 0.99),
        ("omission", 30, -0.99),
    ],
)
def test_scores_are_stable_on_a_four_times_finer_grid(model, items, correlation):
    rng = np.random.default_rng(4)
    parameters = draw_parameters(model, items, rng, correlation)
    outcomes, _ = simulate(parameters, 300, rng)
    outcomes[:, :3] = [CORRECT, WRONG, BLANK]
    default, finer = (
        compute_scores(parameters, outcomes),
        compute_scores(parameters, outcomes, SCORING_SPACING / 4),
    )
    assert np.abs([default.mean - finer.mean, default.sd - finer.sd]).max() < 0.005


def test_single_precision_is_accurate_for_a_pattern_that_contradicts_the_correlation():
    parameters = draw_parameters("propensity", 200, np.random.default_rng(5), 0.97)
    all_wrong = np.full((200, 2), WRONG, dtype=np.uint8)
    single, double = (
        run_e_step(parameters, all_wrong, dtype) for dtype in (np.float32, np.float64)
    )
    np.testing.assert_allclose(single.means, double.means, atol=1e-4)


def test_the_probability_above_a_cut_equals_the_posterior_tail():
    rng = np.random.default_rng(6)
    parameters = draw_parameters("3pl", 25, rng)
    outcomes, _ = simulate(parameters, 200, rng)
    theta, joint = reference.compute_log_joint("3pl", parameters.nodes, 0, outcomes, 4000)
    posterior = np.exp(joint - joint.max(axis=1, keepdims=True))
    tails = [
        posterior[:, theta[:, 0] > cut].sum(axis=1) / posterior.sum(axis=1) for cut in (-9, 0, 0.6)
    ]
    np.testing.assert_allclose(
        compute_scores(parameters, outcomes, cuts=[-9, 0, 0.6]).above, tails, atol=0.004
    )


def test_a_booklet_design_is_stored_sparsely_and_recovers_its_parameters():
    rng = np.random.default_rng(7)
    truth = draw_parameters("2pl", 80, rng)
    outcomes, _ = simulate(truth, 12_000, rng)
    outcomes *= (np.arange(80)[:, None] - 4 * (np.arange(12_000) % 20)) % 80 < 12
    response_data = ResponseData.from_responses(outcomes)
    assert sum(block.responses.size for block in response_data.blocks) == np.count_nonzero(outcomes)
    nodes = TrueParameters.from_parameters(calibrate(response_data, truth.model).parameters).nodes
    direction = rng.normal(size=nodes.shape) * [0.002, 0.002, 0]
    center, up, down = (
        reference.compute_log_likelihood("2pl", nodes + k * direction, 0, outcomes)
        for k in (0, 1, -1)
    )
    assert center > max(up, down)
    assert np.sqrt(np.mean((nodes - truth.nodes) ** 2)) < 0.1


def test_multistart_selects_the_stronger_of_two_item_clusters():
    """The first start converges to the larger cluster, though the smaller one explains more."""
    rng = np.random.default_rng(8)
    slopes = np.array([1.0] * 10 + [4.0] * 3)[:, None]
    theta = rng.normal(size=(2, 3000))[[0] * 10 + [1] * 3]
    outcomes = np.where(rng.logistic(size=theta.shape) < slopes * theta, CORRECT, WRONG)
    fitted = calibrate(ResponseData.from_responses(outcomes.astype(np.uint8)), MODELS["2pl"])
    assert TrueParameters.from_parameters(fitted.parameters).nodes[0, 10:, 0].min() > 3


def test_reaching_max_iterations_is_not_convergence(monkeypatch):
    monkeypatch.setattr(optimizer, "MAX_ITERATIONS", 2)
    assert not calibrate(
        ResponseData.from_responses(draw_outcomes("2pl", 500, 10)), MODELS["2pl"]
    ).converged


@pytest.mark.parametrize(
    ("model", "examinee_count", "item_count"),
    [("2pl", 30, 100), ("2pl", 100, 100), ("2pl", 30, 300), ("propensity", 30, 100)],
)
def test_the_slope_prior_does_not_stretch_a_small_cohorts_scale(model, examinee_count, item_count):
    score_sds = []
    for seed in range(5):
        response_data = ResponseData.from_responses(
            draw_outcomes(model, examinee_count, item_count, seed)
        )
        parameters = calibrate(response_data, MODELS[model]).parameters
        estimator = Eap(parameters, build_scoring_grids(parameters))
        score_sds.append(estimator.compute_scores(response_data, None, ()).mean[-1].std())
    assert np.mean(score_sds) == pytest.approx(1, abs=0.1)
