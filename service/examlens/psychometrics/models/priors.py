"""The priors on lower asymptotes and slopes, which calibration adds to the log-likelihood."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, Integers

DEFAULT_CHOICE_COUNT = 5  # for an item whose choices are not known
ASYMPTOTE_PRIOR_WEIGHT = 20  # the prior's equivalent sample size, in random guesses
# Where the prior has influence, a 3PL posterior is skewed, and normal intervals from its curvature
# cover only 91–93%. This factor on the prior's precision gives 93–97% in simulation.
# benchmarks/fitted_constants.py refits it, and `_ANCHORED_SPREAD_EXPONENT`.
ASYMPTOTE_PRIOR_PRECISION_FACTOR = 0.55

SLOPE_PRIOR_MAX_EXAMINEES = 300  # an item with this many examinees has no prior on its slope
SLOPE_SD = 0.25  # the prior SD of a slope about a common one of 1, in the smallest cohorts
COMMON_SLOPE_MEAN, COMMON_SLOPE_SD = 1.0, 0.5  # the normal prior of that common slope
_SQUARED_SLOPE_OFFSET = 0.05  # keeps a relative spread above 0 where the common slope is 0
# With fixed items, the spread is the common slope to this power. In simulated chains through
# sittings of about 45, 0 stretches the scale by 5%, and 1 compresses it by 2%, the small-sample
# bias of the slopes.
_ANCHORED_SPREAD_EXPONENT = 0.7


@dataclass(frozen=True)
class LogPrior:
    """A log prior density, up to a constant, and its derivatives."""

    value: float
    gradient: Floats
    curvature: Floats  # minus the second derivative, for each parameter alone


@dataclass(frozen=True)
class AsymptotePrior:
    """Beta(20/k + 1, 20(1 − 1/k) + 1) on an item with k choices, so that its mode is 1/k."""

    choices: Floats  # (items,)

    @property
    def mode(self) -> Floats:
        return 1 / self.choices

    def select_items(self, items: Integers) -> AsymptotePrior:
        return AsymptotePrior(self.choices[items])

    def compute_log_density(self, lower_asymptotes: Floats) -> Floats:
        successes, failures = (
            ASYMPTOTE_PRIOR_WEIGHT * self.mode,
            ASYMPTOTE_PRIOR_WEIGHT * (1 - self.mode),
        )
        density: Floats = successes * np.log(lower_asymptotes) + failures * np.log1p(
            -lower_asymptotes
        )
        return density

    def evaluate(self, lower_asymptotes: Floats, estimated: Bools) -> LogPrior:
        lower_asymptotes = np.where(estimated, lower_asymptotes, self.mode)
        successes, failures = (
            ASYMPTOTE_PRIOR_WEIGHT * self.mode,
            ASYMPTOTE_PRIOR_WEIGHT * (1 - self.mode),
        )
        return LogPrior(
            float(self.compute_log_density(lower_asymptotes) @ estimated),
            (successes / lower_asymptotes - failures / (1 - lower_asymptotes)) * estimated,
            (successes / lower_asymptotes**2 + failures / (1 - lower_asymptotes) ** 2) * estimated,
        )

    def compute_precision(self) -> Floats:
        """Compute a lower asymptote's prior precision, from the mean squared error of the mode."""
        mean = (ASYMPTOTE_PRIOR_WEIGHT * self.mode + 1) / (ASYMPTOTE_PRIOR_WEIGHT + 2)
        mean_squared_error = (
            mean * (1 - mean) / (ASYMPTOTE_PRIOR_WEIGHT + 3) + (mean - self.mode) ** 2
        )
        return ASYMPTOTE_PRIOR_PRECISION_FACTOR / mean_squared_error


@dataclass(frozen=True)
class SlopePrior:
    """A trait's slopes are normal about a common slope, which is normal about 1.

    A few dozen examinees cannot distinguish slopes, and unregularized estimates reach their
    bounds. Shrunk together, the slopes weight the items about equally, as number correct does.
    """

    strength: Floats  # (items,): 1 with no examinees, and 0 from `SLOPE_PRIOR_MAX_EXAMINEES`
    # The spread is proportional to the common slope to this power. A constant spread would reward
    # smaller slopes with more widely spread traits, and more so with each item.
    spread_exponent: float = 1

    @classmethod
    def from_examinee_counts(cls, examinees: Integers, *, is_anchored: bool = False) -> SlopePrior:
        strength = np.maximum(1 - examinees / SLOPE_PRIOR_MAX_EXAMINEES, 0) ** 2
        return cls(strength, _ANCHORED_SPREAD_EXPONENT if is_anchored else 1)

    def evaluate(self, slopes: Floats, estimated: Bools) -> LogPrior:
        if not (strength := self.strength * estimated).any():
            return LogPrior(0.0, np.zeros_like(slopes), np.zeros_like(slopes))
        weights = strength / strength.sum()
        mean, curvature = weights @ slopes, self.compute_conditional_precision(slopes, estimated)
        # A trait's sign is normalized after the fit, so the prior must be invariant to it.
        mean_deviation = mean - np.copysign(COMMON_SLOPE_MEAN, slopes.sum())
        mean_precision, squares = _get_common_precision(strength), curvature @ (slopes - mean) ** 2
        by_mean = self.spread_exponent * squares * mean / (mean**2 + _SQUARED_SLOPE_OFFSET)
        by_mean -= mean_precision * mean_deviation
        value = -0.5 * (squares + mean_precision * mean_deviation**2)
        return LogPrior(float(value), curvature * (mean - slopes) + by_mean * weights, curvature)

    def compute_conditional_precision(self, slopes: Floats, estimated: Bools) -> Floats:
        """Compute each `estimated` slope's precision, given the common slope: their mean."""
        strength = self.strength * estimated
        mean = strength @ slopes / (strength.sum() or 1)
        squared_spread = SLOPE_SD**2 * (mean**2 + _SQUARED_SLOPE_OFFSET) ** self.spread_exponent
        return np.asarray(strength / squared_spread)

    def compute_precision(self, slopes: Floats, estimated: Bools) -> Floats:
        """Compute the (items, items) precision matrix, with the common slope integrated out."""
        precisions = self.compute_conditional_precision(slopes, estimated)
        total = precisions.sum() + _get_common_precision(self.strength * estimated)
        return np.asarray(np.diag(precisions) - np.outer(precisions, precisions) / (total or 1))


def _get_common_precision(strength: Floats) -> float:
    return float(strength.max()) / COMMON_SLOPE_SD**2


@dataclass(frozen=True)
class Priors:
    asymptotes: AsymptotePrior
    slopes: SlopePrior

    @classmethod
    def from_counts(
        cls, examinees: Integers, choices: Integers, *, is_anchored: bool = False
    ) -> Priors:
        """Build the priors from each item's number of `examinees` and of `choices`."""
        return cls(
            AsymptotePrior(np.maximum(choices, 2.0)),
            SlopePrior.from_examinee_counts(examinees, is_anchored=is_anchored),
        )
