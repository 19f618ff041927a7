"""The test for gradual drift over an item's whole history.

A sitting's displacement from the pool of all earlier sittings is a recursive residual, so the
displacements are independent. Under drift of δ per sitting, each has the mean δ·`lag`. The
weighted regression through the origin therefore needs only two running sums per item.
"""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats, safe_divide

# Lower than `DRIFT_CRITICAL_Z`: a missed trend biases every later link, whereas a false flag only
# withholds one anchor.
TREND_CRITICAL_Z = 2.3
_MIN_DISPERSION = 1.9  # sampling error and a minority of drifting anchors stay below this
_MEAN_ABSOLUTE_Z, _MEDIAN_ABSOLUTE_Z = 0.7979, 0.6745  # of a standard normal variable


@dataclass(frozen=True)
class Trends:
    """The history of each item's difficulty on proficiency: (items,), 0 without a history."""

    score: Floats
    information: Floats
    lag: Floats  # sittings since the precision-weighted mean time of the pooled estimates
    span: Floats  # sittings since the first of them
    mean_absolute_z: Floats  # of the earlier displacements; NaN without any

    def estimate_dispersion(self, shifts: Floats, errors: Floats) -> float:
        """Estimate the factor by which typical displacements exceed their standard errors.

        Position and context displace all items of a form. Releasing the items on one side of that
        scatter, and restarting their estimates, would move the scale with every sitting. The
        result is the larger of the factors of this sitting and of the anchors' earlier ones.
        """
        factors = [1.0]
        for values in (
            np.abs(safe_divide(shifts, errors)) / _MEDIAN_ABSOLUTE_Z,
            self.mean_absolute_z / _MEAN_ABSOLUTE_Z,
        ):
            if len(finite_values := values[np.isfinite(values)]):
                factors.append(float(np.median(finite_values)))
        return max(factors) if max(factors) > _MIN_DISPERSION else 1

    def estimate_change(self, shifts: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Estimate the change over `span`, given the new sitting's `shifts`, and its error.

        Both are NaN for an item with fewer than two earlier estimates.
        """
        score, information = compute_trend_terms(shifts, errors, self.lag)
        information = np.where(self.information > 0, self.information + information, np.nan)
        change = self.span * safe_divide(self.score + score, information)
        return change, self.span / np.sqrt(information)


def compute_trend_terms(shifts: Floats, errors: Floats, lags: Floats) -> tuple[Floats, Floats]:
    """Compute what one sitting adds to `Trends.score` and to `Trends.information`."""
    weights = safe_divide(lags, errors**2, otherwise=0)
    return weights * shifts, weights * lags
