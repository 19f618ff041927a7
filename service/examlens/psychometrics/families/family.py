"""The interface of an item family, and shared logistic functions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from examlens.psychometrics.data.arrays import Floats

SLOPE = 0
MAX_SLOPE, MAX_INTERCEPT = 10.0, 60.0
# Averaging over a standard normal trait attenuates a logistic slope of 1 by about this factor.
MARGINAL_ATTENUATION = 1.18
_MAX_LOGIT = 40.0  # beyond it, the product of two probabilities could be a slow denormal


@dataclass(frozen=True)
class Family(ABC):
    """Items with ordered categories 0 to `steps`, whose probabilities depend on a·θ + dₖ.

    An item's `values` are its slope a, its intercepts dₖ, and then any others. Each method takes
    those of many items, as (items, size), and `theta` as (points,) or (items, points).
    """

    steps: int = 1

    # Whether the log-odds of category k are k·a·θ plus a constant. Σ a·x is then a sufficient
    # statistic for θ, and the E-step needs one matrix product less.
    is_linear: ClassVar[bool] = False
    asymptote_index: ClassVar[int | None] = None  # of the lower asymptote in `values`

    @property
    def size(self) -> int:
        return 1 + self.steps

    @property
    def intercepts(self) -> slice:
        return slice(1, 1 + self.steps)

    @abstractmethod
    def compute_log_odds(self, values: Floats, theta: Floats) -> Floats:
        """Compute log P(category k) − log P(category 0) for k ≥ 1: (steps, items, points)."""

    @abstractmethod
    def compute_derivatives(self, values: Floats, theta: Floats) -> Floats:
        """Differentiate the log-odds by each of `values`: (steps, items, size, points)."""

    @abstractmethod
    def get_initial_values(self, proportions: Floats, guess_probability: Floats) -> Floats:
        """Return values that approximate the category `proportions`, (items, steps + 1).

        `guess_probability` is each item's probability of a correct random guess.
        """

    def get_bounds(self) -> tuple[Floats, Floats]:
        upper = np.array([MAX_SLOPE, *[MAX_INTERCEPT] * self.steps])
        return -upper, upper

    def is_valid(self, values: Floats) -> bool:
        """Return whether one item's imported `values` give every category a probability."""
        return True

    def get_step_limits(self, values: Floats, step: Floats) -> Floats:
        """Return each value's trust-region radius in the direction of `step`."""
        limits = 1 + 0.5 * np.abs(values)
        limits[:, self.intercepts] += 1
        return limits

    def adjust_step(self, old: Floats, new: Floats) -> Floats:
        """Return the trial values for a proposed step from `old` to `new`."""
        return new

    def compute_logits(self, values: Floats, theta: Floats) -> Floats:
        """Compute a·θ + dₖ in the precision of `theta`: (steps, items, points)."""
        values = values.astype(theta.dtype, copy=False)
        logits: Floats = values[:, SLOPE, None] * theta + values[:, self.intercepts].T[..., None]
        return logits

    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        """Compute the probability of each category from 1: (steps, items, points)."""
        return to_probabilities(self.compute_log_odds(values, theta))

    def compute_information(self, values: Floats, theta: Floats) -> Floats:
        """Compute the Fisher information on the trait: (items, points)."""
        by_theta = self.compute_derivatives(values, theta)[:, :, self.intercepts].sum(axis=2)
        return values[:, SLOPE, None] ** 2 * compute_category_variance(
            by_theta, self.compute_probabilities(values, theta)
        )

    def compute_curvature(self, values: Floats, theta: Floats) -> Floats:
        """Approximate the maximum curvature of any response's log-likelihood: (items, points)."""
        return self.compute_information(values, theta)


def compute_logistic(logit: Floats) -> Floats:
    # NumPy's exp is faster than its tanh and SciPy's expit.
    probability: Floats = np.clip(logit, -_MAX_LOGIT, _MAX_LOGIT)
    np.exp(np.negative(probability, out=probability), out=probability)
    probability += 1
    np.reciprocal(probability, out=probability)
    return probability


def compute_softplus(logit: Floats) -> Floats:
    """Compute log(1 + eˣ) without overflow or slow denormals."""
    magnitude: Floats = np.abs(logit)
    value: Floats = np.maximum(logit, 0) + np.log1p(np.exp(-np.minimum(magnitude, 80)))
    return value


def compute_log_lowest(log_odds: Floats) -> Floats:
    """Compute log P(category 0): (items, points)."""
    if len(log_odds) == 1:
        return -compute_softplus(log_odds[0])
    peak = np.maximum(log_odds.max(axis=0), 0)
    total = np.exp(np.maximum(log_odds - peak, -80)).sum(axis=0) + np.exp(-np.minimum(peak, 80))
    lowest: Floats = -peak - np.log(total)
    return lowest


def to_probabilities(log_odds: Floats) -> Floats:
    if len(log_odds) == 1:
        return compute_logistic(log_odds)
    probabilities: Floats = np.exp(np.maximum(log_odds + compute_log_lowest(log_odds), -80))
    return probabilities


def compute_category_variance(credit: Floats, probabilities: Floats) -> Floats:
    """Compute the variance of `credit`, given for categories from 1. Category 0 has credit 0."""
    mean = (credit * probabilities).sum(axis=0)
    variance: Floats = np.maximum((credit**2 * probabilities).sum(axis=0) - mean**2, 0)
    return variance
