"""95% intervals contain the true value in 93–97% of replications."""

import numpy as np
import pytest

from examlens.psychometrics.covariance.standard_errors import compute_standard_errors
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MODELS
from tests.support.exams import draw_parameters, simulate
from tests.support.simulation.interval_coverage import iter_fits, measure_coverage


@pytest.mark.parametrize("model", MODELS)
def test_item_parameters_and_traits(model):
    sizes = {"1pl": (3000, 20, 400), "3pl": (10_000, 30, 120)}  # one slope per exam; a prior
    proportions = measure_coverage(iter_fits(model, *sizes.get(model, (3000, 20, 80))))
    proportions.pop("correlation", None)  # one value per exam, so it has a separate test
    assert set(proportions) == {"a", "b", "theta"} | ({"c"} if model == "3pl" else set())
    assert all(0.93 <= proportion <= 0.97 for proportion in proportions.values()), proportions


@pytest.mark.parametrize("choices", [2, 5])
def test_3pl_parameters_where_the_prior_has_influence(choices):
    proportions = measure_coverage(iter_fits("3pl", 3000, 20, 300, choices))
    assert all(0.93 <= proportions[name] <= 0.97 for name in "abc"), proportions


@pytest.mark.parametrize("asymptote_range", [(0.05, 0.35), (0.1, 0.3), (0.05, 0.15)])
def test_3pl_parameters_that_are_not_drawn_from_the_prior(asymptote_range):
    """Lower asymptotes that vary less than the prior make the intervals conservative."""
    coverage = measure_coverage(iter_fits("3pl", 3000, 20, 50, asymptote_range=asymptote_range))
    assert all(0.93 <= coverage[name] <= 0.99 for name in "abc"), coverage
    assert 0.93 <= coverage["theta"] <= 0.97


def test_the_correlation():
    assert 0.93 <= measure_coverage(iter_fits("propensity", 3000, 15, 500))["correlation"] <= 0.97


def test_with_fewer_examinees_than_six_for_each_parameter():
    proportions = measure_coverage(iter_fits("2pl", 250, 40, 100))
    assert all(0.93 <= proportion <= 0.97 for proportion in proportions.values()), proportions


def test_subsampled_standard_errors_match_those_of_the_full_cohort(monkeypatch):
    rng = np.random.default_rng(1)
    response_data = ResponseData.from_responses(
        simulate(draw_parameters("2pl", 15, rng), 120_000, rng)[0]
    )
    fitted = calibrate(response_data, MODELS["2pl"])
    sampled = compute_standard_errors(fitted, response_data).slope
    monkeypatch.setattr(
        "examlens.psychometrics.covariance.method_selection.SUFFICIENT_EXAMINEES", 10**9
    )
    expected = compute_standard_errors(fitted, response_data).slope
    assert 0 < np.abs(sampled / expected - 1).max() < 0.02
