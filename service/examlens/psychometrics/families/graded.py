"""The graded response model (Samejima, 1969)."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import (
    MARGINAL_ATTENUATION,
    SLOPE,
    Family,
    compute_logistic,
    compute_softplus,
)

_MIN_INTERCEPT_GAP = 1e-6


@dataclass(frozen=True)
class Graded(Family):
    """P(category ≥ k) = σ(zₖ), where zₖ = a·θ + dₖ and the intercepts decrease.

    The difference of two such curves factors as σ(zₖ)·σ(−zₖ₊₁)·(1 − exp(dₖ₊₁ − dₖ)), whose
    logarithm stays exact far out in the tails.
    """

    def _compute_gaps(self, values: Floats) -> Floats:
        """Compute the differences of adjacent intercepts: (steps − 1, items, 1)."""
        gaps: Floats = np.maximum(-np.diff(values[:, self.intercepts], axis=1), _MIN_INTERCEPT_GAP)
        return gaps.T[..., None]

    def compute_log_odds(self, values: Floats, theta: Floats) -> Floats:
        logits = self.compute_logits(values, theta)
        log_below = -compute_softplus(logits)
        odds = logits + log_below - log_below[0]
        odds[:-1] += log_below[1:] + np.log(-np.expm1(-self._compute_gaps(values)))
        return np.asarray(odds)

    def compute_derivatives(self, values: Floats, theta: Floats) -> Floats:
        cumulative, by_gap = (
            compute_logistic(self.compute_logits(values, theta)),
            1 / np.expm1(self._compute_gaps(values)),
        )
        derivatives = np.zeros((self.steps, len(values), self.size, len(theta)))
        derivatives[:, :, 1] = cumulative[0]  # from −log P(category 0)
        for step in range(self.steps):
            derivatives[step, :, 1 + step] += 1 - cumulative[step]
            if step + 1 < self.steps:
                derivatives[step, :, 1 + step] += by_gap[step]
                derivatives[step, :, 2 + step] -= cumulative[step + 1] + by_gap[step]
        derivatives[:, :, SLOPE] = derivatives[:, :, self.intercepts].sum(axis=2) * theta
        return derivatives

    def get_initial_values(self, proportions: Floats, guess_probability: Floats) -> Floats:
        below = proportions.cumsum(axis=1)[:, :-1] / proportions.sum(axis=1, keepdims=True)
        return np.column_stack(
            [np.ones(len(proportions)), MARGINAL_ATTENUATION * np.log(1 / below - 1)]
        )

    def is_valid(self, values: Floats) -> bool:
        return bool((np.diff(values[self.intercepts]) <= _MIN_INTERCEPT_GAP).all())

    def adjust_step(self, old: Floats, new: Floats) -> Floats:
        """Adjust `new` so that each intercept gap keeps at least 30% of its size in `old`."""
        proposed_gaps = -np.diff(new[:, self.intercepts], axis=1)
        shortfall = np.maximum(0.3 * self._compute_gaps(old)[..., 0].T - proposed_gaps, 0)
        correction = np.pad(shortfall.cumsum(axis=1), ((0, 0), (1, 0)))
        adjusted = new.copy()
        adjusted[:, self.intercepts] -= correction - correction.mean(axis=1, keepdims=True)
        return adjusted
