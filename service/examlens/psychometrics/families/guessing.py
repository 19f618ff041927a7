"""The three-parameter logistic model (Birnbaum, 1968)."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import (
    MARGINAL_ATTENUATION,
    MAX_SLOPE,
    SLOPE,
    Family,
    compute_logistic,
)
from examlens.psychometrics.families.partial_credit import PartialCredit

INTERCEPT, LOWER_ASYMPTOTE = 1, 2
_THETA = np.linspace(-3, 3, 9)
_DENSITY = np.exp(-(_THETA**2) / 2)


@dataclass(frozen=True)
class Guessing(Family):
    """P(correct) = c + (1 − c)·σ(a·θ + d)."""

    asymptote_index = LOWER_ASYMPTOTE

    @property
    def size(self) -> int:
        return 3

    def compute_log_odds(self, values: Floats, theta: Floats) -> Floats:
        """Compute the log of the odds (c + exp(a·θ + d))/(1 − c)."""
        logit, lower_asymptote = (
            self.compute_logits(values, theta),
            values[:, LOWER_ASYMPTOTE, None].astype(theta.dtype),
        )
        bounded = logit.clip(-80, 80)
        odds: Floats = np.log(
            (lower_asymptote + np.exp(bounded)) / (1 - lower_asymptote)
        ) + np.maximum(logit - 80, 0)
        return odds

    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        probability, lower_asymptote = (
            compute_logistic(self.compute_logits(values, theta)),
            values[:, LOWER_ASYMPTOTE, None].astype(theta.dtype),
        )
        probability *= 1 - lower_asymptote
        probability += lower_asymptote
        return probability

    def compute_derivatives(self, values: Floats, theta: Floats) -> Floats:
        logistic, lower_asymptote = (
            compute_logistic(self.compute_logits(values, theta))[0],
            values[:, LOWER_ASYMPTOTE, None],
        )
        inverse = 1 / np.maximum(lower_asymptote + (1 - lower_asymptote) * logistic, 1e-12)
        derivatives = np.empty((1, len(values), 3, len(theta)))
        derivatives[0, :, INTERCEPT] = logistic * inverse
        derivatives[0, :, SLOPE] = derivatives[0, :, INTERCEPT] * theta
        derivatives[0, :, LOWER_ASYMPTOTE] = inverse / (1 - lower_asymptote)
        return derivatives

    def get_initial_values(self, proportions: Floats, guess_probability: Floats) -> Floats:
        lower_asymptote = np.minimum(guess_probability, 0.75 * proportions[:, 1])
        intercept = MARGINAL_ATTENUATION * np.log(
            (proportions[:, 1] - lower_asymptote) / proportions[:, 0]
        )
        return np.column_stack([np.ones(len(proportions)), intercept, lower_asymptote])

    def get_bounds(self) -> tuple[Floats, Floats]:
        lower, upper = super().get_bounds()
        return np.append(lower, 1e-4), np.append(upper, 0.99)

    def get_step_limits(self, values: Floats, step: Floats) -> Floats:
        limits = super().get_step_limits(values, step)
        limits[:, LOWER_ASYMPTOTE] = (
            np.where(step[:, LOWER_ASYMPTOTE] < 0, 0.6 * values[:, LOWER_ASYMPTOTE], 0.15) + 1e-9
        )
        return limits

    def compute_curvature(self, values: Floats, theta: Floats) -> Floats:
        """Compute the curvature for a wrong response, which does not depend on c."""
        return PartialCredit().compute_information(values[:, :LOWER_ASYMPTOTE], theta)

    def adjust_step(self, old: Floats, new: Floats) -> Floats:
        """Correct a linear step for the curved ridge along which c trades off against a and d.

        The step was chosen for the change in log-odds that it makes to first order. So a and d
        are corrected, by weighted least squares, for the part of that change which it misses.
        """
        linear_change = np.einsum("ikq,ik->iq", self.compute_derivatives(old, _THETA)[0], new - old)
        residual = (
            linear_change
            - (self.compute_log_odds(new, _THETA) - self.compute_log_odds(old, _THETA))[0]
        )
        probability, derivatives = (
            self.compute_probabilities(new, _THETA)[0],
            self.compute_derivatives(new, _THETA)[0, :, :LOWER_ASYMPTOTE],
        )
        weighted = derivatives * (_DENSITY * probability * (1 - probability))[:, None]
        # Damped, so that a steep or saturated curve, which few points resolve, is unchanged.
        normal_matrix = weighted @ derivatives.transpose(0, 2, 1) + 1e-3 * np.eye(2)
        correction = np.linalg.solve(normal_matrix, weighted @ residual[..., None])[..., 0]
        adjusted = new.copy()
        adjusted[:, :LOWER_ASYMPTOTE] += correction * (
            np.abs(new[:, SLOPE, None]) < MAX_SLOPE - 1e-9
        )
        return adjusted
