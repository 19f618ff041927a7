"""The generalized partial credit model (Muraki, 1992). With one step, it is the 2PL."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import (
    MARGINAL_ATTENUATION,
    SLOPE,
    Family,
    compute_category_variance,
)


@dataclass(frozen=True)
class PartialCredit(Family):
    """log P(k)/P(k − 1) = a·θ + dₖ."""

    is_linear = True

    def compute_log_odds(self, values: Floats, theta: Floats) -> Floats:
        odds = self.compute_logits(values, theta)
        for step in range(1, self.steps):
            odds[step] += odds[step - 1]
        return odds

    def compute_derivatives(self, values: Floats, theta: Floats) -> Floats:
        derivatives = np.empty((self.steps, 1, self.size, len(theta)))
        derivatives[:, 0, SLOPE] = np.arange(1, self.steps + 1)[:, None] * theta
        derivatives[:, 0, self.intercepts] = np.tri(self.steps)[..., None]
        return np.broadcast_to(derivatives, (self.steps, len(values), self.size, len(theta)))

    def get_initial_values(self, proportions: Floats, guess_probability: Floats) -> Floats:
        # The slope acts at every step, so with more steps a smaller one discriminates as much.
        slopes = np.full(len(proportions), 1 / np.sqrt(self.steps))
        return np.column_stack(
            [slopes, MARGINAL_ATTENUATION * np.diff(np.log(proportions), axis=1)]
        )

    def compute_information(self, values: Floats, theta: Floats) -> Floats:
        categories = np.arange(1.0, self.steps + 1)[:, None, None]
        return values[:, SLOPE, None] ** 2 * compute_category_variance(
            categories, self.compute_probabilities(values, theta)
        )
