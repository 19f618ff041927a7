import numpy as np
import pytest
from scipy.optimize import approx_fprime

from examlens.psychometrics.models.priors import SlopePrior


@pytest.mark.parametrize("mean_slope", [-1.0, 0.1, 1.4])
@pytest.mark.parametrize("is_anchored", [False, True])
def test_the_slope_priors_gradient_matches_finite_differences(mean_slope, is_anchored):
    rng = np.random.default_rng(0)
    prior = SlopePrior.from_examinee_counts(rng.integers(20, 400, 12), is_anchored=is_anchored)
    slopes, estimated_mask = rng.normal(mean_slope, 0.4, 12), np.arange(12) > 2
    expected = approx_fprime(slopes, lambda values: prior.evaluate(values, estimated_mask).value)
    assert prior.evaluate(slopes, estimated_mask).gradient == pytest.approx(expected, abs=1e-3)
