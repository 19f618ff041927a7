"""The agreement and outliers of a standard-setting panel."""

import numpy as np
import pytest

from examlens.psychometrics.classical.panels import compute_intraclass_correlation, find_outliers


def test_the_intraclass_correlation_recovers_the_variance_components():
    rng = np.random.default_rng(0)
    items, raters = rng.normal(0, 2, 400), rng.normal(0, 1, (300, 1))
    ratings = items + raters + rng.normal(0, 1.5, (300, 400))
    expected = items.var() / (items.var() + raters.var() + 1.5**2)
    assert compute_intraclass_correlation(ratings) == pytest.approx(expected, abs=0.005)
    assert np.isnan(compute_intraclass_correlation(np.full((3, 4), 0.6)))


@pytest.mark.parametrize("panel_size", [4, 8, 12, 25])
def test_a_homogeneous_panel_rarely_has_an_outlier(panel_size):
    panels = np.random.default_rng(1).normal(size=(2000, panel_size))
    assert 0.03 < np.mean([find_outliers(panel).any() for panel in panels]) < 0.085


def test_two_outliers_do_not_mask_each_other():
    values = np.array([*np.linspace(-1, 1, 10), 6, 6.1])
    assert np.flatnonzero(find_outliers(values)).tolist() == [10, 11]
