"""Proficiency as a non-decreasing function of the rule-based score, under any model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # loads `scipy.optimize`, which is slow to import, at its first use

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid
from examlens.psychometrics.models.response_curves import (
    compute_probabilities_along_trait,
    integrate_other_trait,
)
from examlens.psychometrics.scoring.eap import summarize_posterior
from examlens.psychometrics.scoring.eap_sum import EapSum, reduce_to_scored_traits


@dataclass(frozen=True)
class PointsModel:
    """The distribution of each item's points. Constant rates replace the nodes that
    `parameters` lacks."""

    parameters: Parameters
    points: Floats  # (items, responses)
    blank_rates: Floats  # (items,): P(blank | no credit), or 0 if a propensity node gives it
    correct_rates: Floats  # (items,): P(correct), used only without a proficiency node

    def compute_probabilities(self, theta: Floats) -> Floats:
        """Compute (responses, items, values of `theta`, quadrature points of propensity)."""
        parameters = reduce_to_scored_traits(self.parameters, self.points)
        probabilities = compute_probabilities_along_trait(
            parameters, len(parameters.model.nodes) - 1, theta
        )
        unmodeled_mask = ~parameters.active_mask[-1]
        correct_rates = self.correct_rates[unmodeled_mask, None, None]
        probabilities[:, unmodeled_mask] = 0
        probabilities[CORRECT, unmodeled_mask] = correct_rates
        probabilities[WRONG, unmodeled_mask] = 1 - correct_rates
        blanks = probabilities[WRONG] * self.blank_rates[:, None, None]
        probabilities[BLANK] += blanks
        probabilities[WRONG] -= blanks
        return probabilities

    def compute_expected_points(self, theta: Floats) -> Floats:
        """Compute (items, values of `theta`), with propensity integrated out."""
        probabilities = integrate_other_trait(self.compute_probabilities(theta))
        points = self.points[:, : len(probabilities)]
        return np.asarray(np.einsum("rit,ir->it", probabilities, points))

    def compute_unmodeled_means(self) -> Floats:
        """Compute the expected points of each item without a proficiency node; 0 for others."""
        blank, wrong, correct = self.points[:, [BLANK, WRONG, CORRECT]].T
        no_credit = wrong + self.blank_rates * (blank - wrong)
        means: Floats = no_credit + self.correct_rates * (correct - no_credit)
        means[self.parameters.active_mask[-1]] = 0
        return means


class FormulaScoreEap(EapSum):
    """`EapSum` over the points of every item, including those without a proficiency node."""

    def __init__(self, model: PointsModel, grid: Grid) -> None:
        super().__init__(
            model.parameters, grid, model.points, model.compute_probabilities(grid.theta)
        )

    def build_table(self, items: tuple[int, ...], cuts: Sequence[float]) -> tuple[Floats, Floats]:
        scores, posteriors, marginals = self._posteriors(items)
        means, sds, *tails = summarize_posterior([posteriors], [self._grid], cuts)
        estimates = fit_non_decreasing(means, marginals)
        errors = np.hypot(sds, estimates - means)  # the posterior RMSE of the adjusted estimate
        tails = [fit_non_decreasing(tail, marginals) for tail in tails]
        return scores, np.array([estimates, errors, *tails])


def fit_non_decreasing(values: Floats, probabilities: Floats) -> Floats:
    """Fit an isotonic regression to `values`, weighted by their raw scores' `probabilities`.

    Under a penalty, very low scores imply a high propensity, and so can have a higher posterior
    mean than a score of 0. A running maximum would raise all common scores to that of a rare one.
    """
    weights = np.maximum(probabilities, 1e-100)
    return np.maximum.accumulate(scipy.optimize.isotonic_regression(values, weights=weights).x)
