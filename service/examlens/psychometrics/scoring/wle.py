"""Warm's (1989) weighted likelihood estimate, which takes no prior.

It solves l′(θ) + J(θ)/(2·I(θ)) = 0, where l is the log-likelihood, I the information, and J the
sum of P′·P″/P over all categories. Each term is a sum over items, and so a matrix product.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.psychometrics.families.family import Family, compute_log_lowest
from examlens.psychometrics.likelihood.blocks import Block, DenseBlock
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.raw_scores import compute_score_probabilities
from examlens.psychometrics.models.response_curves import integrate_other_trait
from examlens.psychometrics.scoring.estimator import Estimator, TraitScores
from examlens.psychometrics.scoring.formula_score import PointsModel, fit_non_decreasing

MAX_ABS_Z = (
    10  # SDs of the base scale to each side; only an uninformative item gives a score beyond it
)
_POINT_COUNT = 241
_DIFFERENCE_STEP = 1e-4  # for derivatives by θ
_MIN_LIKELIHOOD = 1e-200  # smaller terms are truncated, which corrupts a derivative


class Wle(Estimator):
    is_posterior = False

    def __init__(self, parameters: Parameters) -> None:
        """Tabulate `parameters`, which must have a single trait."""
        self.parameters = parameters
        population = parameters.population
        self._theta = theta = population.mean + population.sd * np.linspace(
            -MAX_ABS_Z, MAX_ABS_Z, _POINT_COUNT
        )
        items = parameters.layout.item_count
        steps = max((nodes.family.steps for nodes in parameters.layout.sets), default=1)
        self._by_category = np.zeros((steps + 1, items, _POINT_COUNT))  # (log P)′
        self._information, self._bias = np.zeros((2, items, _POINT_COUNT))
        for nodes, values in parameters.iter_sets():
            below, center, above = (
                _compute_log_probabilities(nodes.family, values, theta + offset)
                for offset in (-_DIFFERENCE_STEP, 0, _DIFFERENCE_STEP)
            )
            # Central differences of log P. Then P′/P is `first`, and P″/P is `second + first²`.
            first = (above - below) / (2 * _DIFFERENCE_STEP)
            second = (above - 2 * center + below) / _DIFFERENCE_STEP**2
            probabilities = np.exp(np.maximum(center, -300))
            self._by_category[: len(center), nodes.items] = first
            self._information[nodes.items] = (probabilities * first**2).sum(axis=0)
            self._bias[nodes.items] = (probabilities * first * (second + first**2)).sum(axis=0)

    def compute_scores(
        self, response_data: ResponseData, raw_scores: Floats, cuts: Sequence[float]
    ) -> TraitScores:
        summaries = []
        for block in response_data.blocks:
            estimate, error = self._solve(*self._evaluate_equation(block))
            summaries.append(
                np.vstack([estimate, error, *(ndtr((estimate - cut) / error) for cut in cuts)])
            )
        return TraitScores.from_blocks(summaries, response_data, self.parameters, len(cuts))

    def tabulate_raw_scores(self, model: PointsModel, items: list[int]) -> tuple[Floats, Floats]:
        """Return the raw scores of the form `items`, and rows of their estimates and errors.

        l is the log-likelihood of the raw score. If that score is a sufficient statistic, the
        estimate equals that of every response pattern with this score.
        """
        theta, population = self._theta, self.parameters.population
        probabilities = model.compute_probabilities(
            np.append(theta - _DIFFERENCE_STEP, theta + _DIFFERENCE_STEP)
        )
        scores, likelihoods = compute_score_probabilities(
            probabilities[:, items], model.points[items]
        )
        below, above = np.split(integrate_other_trait(likelihoods), 2, axis=1)
        valid_mask = np.minimum(below, above) > _MIN_LIKELIHOOD
        log_ratios = np.log(np.divide(above, below, out=np.ones_like(above), where=valid_mask))
        information = self._information[items].sum(axis=0)
        correction = self._bias[items].sum(axis=0) / (2 * np.maximum(information, 1e-300))
        # Where the likelihood underflows, only the sign of its derivative is known.
        signs = np.where(np.arange(_POINT_COUNT) < above.argmax(axis=1)[:, None], 1.0, -1.0)
        left_side = np.where(valid_mask, log_ratios / (2 * _DIFFERENCE_STEP) + correction, signs)
        possible_mask = valid_mask.any(axis=1)
        left_side = left_side[possible_mask]
        estimates, errors = self._solve(left_side, np.ones_like(left_side))
        prior = np.exp(-0.5 * ((theta - population.mean) / population.sd) ** 2)
        estimates = fit_non_decreasing(estimates, above[possible_mask] @ prior)
        return scores[possible_mask], np.array([estimates, errors])

    def _evaluate_equation(self, block: Block) -> tuple[Floats, Floats]:
        """Compute the equation's left side, and the information: each (examinees, points)."""
        (node,) = self.parameters.model.nodes
        administered = node.is_administered(block.responses)
        categories = node.to_categories(block.responses)

        def sum_table(mask: Bools, table: Floats) -> Floats:
            if isinstance(block, DenseBlock):
                return np.asarray(mask.T.astype(float) @ table[block.items])
            sparse_block = block.as_sparse()
            matrix = sparse.csr_array(
                (1.0 * mask[:, 0], (sparse_block.row_examinees, sparse_block.row_items)),
                shape=(len(sparse_block.examinees), len(table)),
            )
            return np.asarray(matrix @ table)

        information = sum_table(administered, self._information)
        left_side = sum_table(administered, self._bias) / (2 * np.maximum(information, 1e-300))
        for category, table in enumerate(self._by_category):
            left_side += sum_table(administered & (categories == category), table)
        return left_side, information

    def _solve(self, left_side: Floats, information: Floats) -> tuple[Floats, Floats]:
        """Find the root with the highest weighted likelihood, and its standard error."""
        rows = np.arange(len(left_side))
        # A maximum lies where the left side falls through 0, or beyond an end of the grid.
        has_maximum = (left_side[:, :-1] > 0) & (left_side[:, 1:] <= 0)
        has_maximum[:, 0] |= left_side[:, 0] <= 0
        has_maximum[:, -1] |= left_side[:, -1] > 0
        height = left_side[:, :-1].cumsum(axis=1)  # of the weighted log-likelihood, in grid steps
        left = np.where(has_maximum, height, -np.inf).argmax(axis=1)
        before, after = left_side[rows, left], left_side[rows, left + 1]
        fraction = np.where(after > 0, 1, before / np.maximum(before - after, 1e-300)).clip(0, 1)
        estimate = self._theta[left] + fraction * (self._theta[1] - self._theta[0])
        # The error comes from the curvature of the weighted log-likelihood.
        curvature = -np.gradient(left_side, self._theta, axis=1)
        at_root = (1 - fraction) * curvature[rows, left] + fraction * curvature[rows, left + 1]
        error = np.maximum(at_root, 1e-6) ** -0.5
        has_information = information.any(axis=1)  # false for an examinee with no active node
        return np.where(has_information, estimate, np.nan), np.where(has_information, error, np.nan)


def _compute_log_probabilities(family: Family, values: Floats, theta: Floats) -> Floats:
    """Compute (categories, items, points)."""
    log_odds = family.compute_log_odds(values, theta)
    lowest = compute_log_lowest(log_odds)
    return np.concatenate([lowest[None], lowest + log_odds])
