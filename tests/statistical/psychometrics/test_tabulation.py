"""Tables and threads must not change a result of the general, sequential code path."""

from contextlib import contextmanager
from dataclasses import astuple, replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from examlens.psychometrics.covariance.method_selection import compute_covariances
from examlens.psychometrics.data import threads
from examlens.psychometrics.data.interpolation import Interpolator
from examlens.psychometrics.diagnostics.item_fit import FitSums
from examlens.psychometrics.diagnostics.person_fit import compute_person_fit
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood import complete_form, factored_likelihood, tabulation
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, MODELS, WRONG
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.models.parameters import Population
from examlens.psychometrics.models.quadrature import Grid, build_scoring_grids
from examlens.psychometrics.scoring.eap import Eap
from tests.support.exams import draw_outcomes, draw_parameters, simulate
from tests.support.simulation.rated import RatedParameters

EXAMINEE_COUNT = 4000


@contextmanager
def disable_tables():
    with (
        patch.object(tabulation, "MIN_TABULATED_EXAMINEES", np.inf),
        patch.object(factored_likelihood, "MAX_TABLES", 0),
    ):
        yield


@contextmanager
def force_tables():
    with (
        patch.multiple(tabulation, MIN_TABULATED_EXAMINEES=0, MIN_EXAMINEES_PER_KNOT=0),
        patch.object(factored_likelihood, "MIN_EXAMINEES_PER_TABLE", 0),
    ):
        yield


def spy_on_tables():
    return patch.object(tabulation, "Interpolator", wraps=Interpolator)


def compute_results(parameters, response_data, grids=None):
    estimator = Eap(parameters, grids or build_scoring_grids(parameters))
    scores = estimator.compute_scores(response_data, np.zeros(0), (-0.5, 1.0))
    person_fit = compute_person_fit(parameters, response_data, scores.mean[-1])
    fit = FitSums.from_responses(parameters, response_data)
    return np.vstack([*astuple(scores), person_fit]), fit


def draw_section(model_name, max_steps, has_design, rng):
    """With `has_design`, there are booklets, omitted cells, weights and groups."""
    steps = rng.integers(1, max_steps + 1, rng.integers(5, 25))
    rated_model = "grm" if model_name == "grm" else "gpcm"
    if model_name in ("3pl", "propensity", "omission"):
        steps[:] = 1
        responses = draw_outcomes(model_name, EXAMINEE_COUNT, len(steps), rng.integers(2**32))
    else:
        truth = RatedParameters.draw_parameters(rated_model, steps, rng, model_name == "1pl")
        responses = (WRONG + truth.draw(rng.normal(size=EXAMINEE_COUNT), rng)).astype(np.uint8)
        responses[(responses == WRONG) & (rng.random(responses.shape) < 0.1)] = BLANK
    weights = groups = None
    if has_design:
        responses[0, :1000] = 0
        responses[1:, -100:] *= rng.random((len(steps) - 1, 100)) < 0.7
        weights, groups = rng.uniform(0.5, 2, EXAMINEE_COUNT), rng.integers(2, size=EXAMINEE_COUNT)
    model = replace(MODELS.get(model_name, MODELS["2pl"]), rated_model=rated_model)
    metadata = ItemMetadata(steps, np.full(len(steps), 5))
    return ResponseData.from_responses(responses, weights, groups), model, metadata


@settings(max_examples=12, deadline=None)
@given(
    model_name=st.sampled_from(["1pl", "2pl", "3pl", "grm", "propensity", "omission"]),
    max_steps=st.integers(1, 6),
    has_design=st.booleans(),
    seed=st.integers(0, 2**32 - 1),
)
@example("2pl", 4, True, 0)
@example("1pl", 1, False, 0)
@example("3pl", 1, True, 0)
@example("grm", 3, False, 0)
@example("propensity", 1, True, 0)
@example("omission", 1, False, 0)
def test_tables_agree_with_the_general_path(model_name, max_steps, has_design, seed):
    section = draw_section(model_name, max_steps, has_design, np.random.default_rng(seed))
    response_data = section[0]
    with disable_tables(), spy_on_tables() as unused_tables:
        expected = calibrate(*section)
        expected_scores, expected_fit = compute_results(expected.parameters, response_data)
    with force_tables(), spy_on_tables() as tables:
        actual = calibrate(*section)
        actual_scores, actual_fit = compute_results(actual.parameters, response_data)
    assert tables.called and not unused_tables.called
    node_covariances, _ = compute_covariances(expected, response_data)
    errors = np.concatenate([np.sqrt(np.einsum("nii->ni", c)).ravel() for c in node_covariances])
    assert (np.abs(actual.parameters.values - expected.parameters.values) < errors / 10).all()
    np.testing.assert_allclose(actual_scores, expected_scores, rtol=0, atol=1e-4)
    assert actual_fit.log_likelihood == pytest.approx(expected_fit.log_likelihood, abs=0.01)
    for name in ("trials", "category_sums", "expected"):
        actual_sums, expected_sums = getattr(actual_fit, name), getattr(expected_fit, name)
        np.testing.assert_allclose(actual_sums, expected_sums, rtol=0, atol=0.05)


@pytest.mark.parametrize(
    ("slope_factor", "prior_sd", "grid"),
    [(1, 1, None), (5, 1, None), (-1, 0.3, None), (0.01, 100, None), (2, 1, Grid(7, -6, 6))],
)
def test_a_score_does_not_depend_on_whether_its_batch_is_tabulated(slope_factor, prior_sd, grid):
    rng = np.random.default_rng(1)
    truth = draw_parameters("2pl", 20, rng)
    response_data = ResponseData.from_responses(simulate(truth, EXAMINEE_COUNT, rng)[0])
    truth.nodes[0, ::2, 0] *= slope_factor
    truth.nodes[0, 1::2, 0] *= abs(slope_factor)
    population = Population(np.zeros(1), np.full(1, prior_sd))
    parameters = replace(truth.parameters, populations=(population,))
    with disable_tables():
        expected, _ = compute_results(parameters, response_data, grid and [grid])
    with force_tables():
        actual, _ = compute_results(parameters, response_data, grid and [grid])
    np.testing.assert_array_equal(actual[:-1], expected[:-1])  # rounded to six decimals
    np.testing.assert_allclose(actual[-1], expected[-1], rtol=0, atol=1e-8)


@pytest.mark.parametrize("slope_factor", [1, -1, 5, 60])
@pytest.mark.parametrize(
    ("model_name", "trait"), [("3pl", 0), ("propensity", 0), ("omission", 0), ("omission", 1)]
)
def test_a_score_does_not_depend_on_whether_its_likelihood_is_factored(
    model_name, trait, slope_factor
):
    """At the largest `slope_factor`, some patterns are too improbable for the tables."""
    rng = np.random.default_rng(1)
    truth = draw_parameters(model_name, 21, rng)
    response_data = ResponseData.from_responses(simulate(truth, EXAMINEE_COUNT, rng)[0])
    truth.nodes[:, :, :2] *= slope_factor
    keep_mask = np.arange(21)[None] != 3  # one inactive node
    parameters = truth.parameters.select_trait(trait).select_nodes(keep_mask)
    estimator = Eap(parameters, [Grid(81, -6, 6)])
    with disable_tables():
        expected = estimator.compute_scores(response_data, np.zeros(0), (-0.5, 1.0))
    with force_tables():
        actual = estimator.compute_scores(response_data, np.zeros(0), (-0.5, 1.0))
    np.testing.assert_equal(astuple(actual), astuple(expected))


@pytest.mark.parametrize("model_name", ["2pl", "3pl", "propensity"])
def test_results_do_not_depend_on_the_thread_count(model_name, monkeypatch):
    monkeypatch.setattr(complete_form, "MAX_FORM_EXAMINEES", 6000)
    outcomes, results = draw_outcomes(model_name, 20_000, 15), []
    for thread_count in (1, 3):
        response_data = ResponseData.from_responses(outcomes)
        with patch.object(threads, "count_threads", return_value=thread_count) as count_threads:
            parameters = calibrate(response_data, MODELS[model_name]).parameters
            scores, fit = compute_results(parameters, response_data)
        assert count_threads.called
        results.append((parameters.to_vector(), scores, *astuple(fit)))
    np.testing.assert_equal(*results)
