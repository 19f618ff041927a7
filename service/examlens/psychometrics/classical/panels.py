"""Statistics of a standard-setting panel."""

import numpy as np
from scipy.special import stdtrit

from examlens.psychometrics.data.arrays import Bools, Floats

_OUTLIER_ERROR_RATE = 0.05
_MIN_PANEL_SIZE_FOR_OUTLIERS = 4
_MIN_RETAINED_COUNT = 8  # with fewer values, repeated tests exceed the error rate


def compute_intraclass_correlation(ratings: Floats) -> float:
    """Compute ICC(2,1), the absolute agreement of single raters, from (raters, items) `ratings`.

    The result is NaN with one rater or one item, or if all ratings are equal.
    """
    rater_count, item_count = ratings.shape
    if min(ratings.shape) < 2 or np.ptp(ratings) == 0:
        return np.nan
    item_means, rater_means = ratings.mean(axis=0), ratings.mean(axis=1)
    residuals = ratings - item_means - rater_means[:, None] + ratings.mean()
    error = (residuals**2).sum() / ((rater_count - 1) * (item_count - 1))
    item_variance = item_means.var(ddof=1) - error / rater_count
    rater_variance = rater_means.var(ddof=1) - error / item_count
    total_variance = item_variance + rater_variance + error
    return float(item_variance / total_variance) if total_variance > 1e-12 else np.nan


def find_outliers(values: Floats) -> Bools:
    """Return the mask of outliers by the generalized extreme Studentized deviate test.

    The test removes up to a quarter of `values`, so that two outliers do not mask each other.
    """
    outlier_mask, retained_mask = np.zeros(len(values), bool), np.ones(len(values), bool)
    if len(values) < _MIN_PANEL_SIZE_FOR_OUTLIERS:
        return outlier_mask
    test_count = max(min(len(values) // 4, len(values) - _MIN_RETAINED_COUNT + 1), 1)
    for count in range(len(values), len(values) - test_count, -1):
        retained = values[retained_mask]
        if np.ptp(retained) < 1e-9:
            break
        deviates = np.abs(values - retained.mean()) / retained.std(ddof=1) * retained_mask
        t = stdtrit(count - 2, 1 - _OUTLIER_ERROR_RATE / (2 * count))
        retained_mask[deviates.argmax()] = False
        if deviates.max() > (count - 1) * t / np.sqrt(count * (count - 2 + t**2)):
            outlier_mask = ~retained_mask
    return outlier_mask
