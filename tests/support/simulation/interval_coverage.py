"""The coverage of 95% intervals on simulated exams."""

from collections import defaultdict

import numpy as np

from examlens.psychometrics.covariance.standard_errors import compute_standard_errors
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.models.quadrature import build_scoring_grids
from examlens.psychometrics.scoring.eap import Eap
from tests.support.exams import TrueParameters, draw_parameters, simulate


def iter_fits(model, examinee_count, item_count, replications, choices=5, asymptote_range=None):
    """Yield the true parameters, true traits, responses and calibration of each replication.

    Lower asymptotes are uniform on `asymptote_range`, or by default drawn from their prior.
    """
    rng = np.random.default_rng(0)
    item_metadata = ItemMetadata.from_dichotomous(item_count, choices)
    for _ in range(replications):
        truth = draw_parameters(model, item_count, rng)
        if asymptote_range:
            truth.nodes[..., 2] = rng.uniform(*asymptote_range, item_count)
        elif choices != 5:
            truth.nodes[..., 2] = rng.beta(20 / choices + 1, 20 * (1 - 1 / choices) + 1, item_count)
        outcomes, theta = simulate(truth, examinee_count, rng)
        response_data = ResponseData.from_responses(outcomes)
        yield truth, theta, response_data, calibrate(response_data, truth.model, item_metadata)


def measure_coverage(fits):
    """Return, by kind of parameter, the proportion of 95% intervals that contain the true value."""
    coverage = defaultdict(list)
    for truth, theta, response_data, fitted in fits:
        estimates, errors = fitted.parameters, compute_standard_errors(fitted, response_data)
        estimator = Eap(estimates, build_scoring_grids(estimates))
        scores = estimator.compute_scores(response_data, None, ())
        a, d, c = TrueParameters.from_parameters(estimates).nodes.T
        true_a, true_d, true_c = truth.nodes.T
        correlation_error = estimates.population.correlation - truth.correlation
        z_scores = {
            "a": (a - true_a) / errors.slope.T,
            "b": (d / a - true_d / true_a) / errors.difficulty.T,
            "c": (c - true_c) / errors.lower_asymptote.T,
            "correlation": correlation_error / errors.correlation,
            "theta": (scores.mean - theta) / scores.sd,
        }
        for name, values in z_scores.items():
            if not np.isnan(values).all():
                coverage[name].append(np.mean(np.abs(values) < 1.96))
    return {name: float(np.mean(proportions)) for name, proportions in coverage.items()}
