"""Expected a posteriori scores (Bock and Mislevy, 1982)."""

from collections.abc import Sequence

import numpy as np
from scipy.special import sici

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.data.interpolation import SCORING_DEGREE
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.complete_form import CompleteForm
from examlens.psychometrics.likelihood.factored_likelihood import (
    can_factor_likelihood,
    compute_factored_expectations,
)
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.likelihood.tabulation import TabulatedPosterior, can_tabulate_posterior
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid
from examlens.psychometrics.scoring.estimator import Estimator, TraitScores


class Eap(Estimator):
    """The posterior mean under the full model."""

    def __init__(self, parameters: Parameters, grids: list[Grid]) -> None:
        self.parameters, self._quadrature = parameters, Quadrature(parameters, grids, np.float64)

    def compute_scores(
        self, response_data: ResponseData, raw_scores: Floats, cuts: Sequence[float]
    ) -> TraitScores:
        return compute_eap_scores(self._quadrature, response_data, self.parameters, cuts)


def compute_eap_scores(
    quadrature: Quadrature,
    response_data: ResponseData,
    parameters: Parameters,
    cuts: Sequence[float],
) -> TraitScores:
    def summarize(part: Block | CompleteForm) -> Floats:
        if isinstance(part, CompleteForm):
            return _summarize_form(quadrature, part, cuts)
        return _summarize_block(quadrature, part, cuts)

    parts = response_data.merge_blocks(
        lambda form: (
            can_tabulate_posterior(quadrature, form, SCORING_DEGREE)
            or can_factor_likelihood(quadrature, form)
        )
    )
    summaries = list(response_data.map_parts(summarize, parts))
    return TraitScores.from_blocks(summaries, response_data, parameters, len(cuts))


def _summarize_block(quadrature: Quadrature, block: Block, cuts: Sequence[float]) -> Floats:
    marginals = quadrature.compute_posterior(block).marginals
    return summarize_posterior(marginals, quadrature.grids, cuts)


def _summarize_form(quadrature: Quadrature, form: CompleteForm, cuts: Sequence[float]) -> Floats:
    functions = _tabulate_functions(quadrature.grids[0], cuts)
    if can_tabulate_posterior(quadrature, form, SCORING_DEGREE):
        table = TabulatedPosterior.from_form(quadrature, form, SCORING_DEGREE)
        at_knots = functions @ table.at_knots.marginals[0]
        return _summarize_expectations([np.array([*map(table.interpolator.interpolate, at_knots)])])
    if (expectations := compute_factored_expectations(quadrature, form, functions)) is not None:
        return _summarize_expectations([expectations])
    return np.hstack([_summarize_block(quadrature, block, cuts) for block in form.blocks])


def summarize_posterior(
    marginals: list[Floats], grids: list[Grid], cuts: Sequence[float]
) -> Floats:
    """Return rows of each trait's mean, then its SD, then P(θ > cut) for each of `cuts`."""
    trait_cuts = [*[()] * (len(grids) - 1), cuts]
    return _summarize_expectations(
        [
            _tabulate_functions(grid, grid_cuts) @ marginal
            for grid, grid_cuts, marginal in zip(grids, trait_cuts, marginals, strict=True)
        ]
    )


def _tabulate_functions(grid: Grid, cuts: Sequence[float]) -> Floats:
    """Return the rows whose posterior means are E[θ], E[θ²] and each unclipped P(θ > cut)."""
    powers = np.array([grid.theta, grid.theta**2])
    return np.vstack([powers, _compute_tail_weights(grid, cuts)]) if cuts else powers


def _summarize_expectations(by_trait: Sequence[Floats]) -> Floats:
    """Convert each trait's posterior means of `_tabulate_functions` to the rows of a summary."""
    means = [rows[0] for rows in by_trait]
    sds = [np.sqrt(np.abs(rows[1] - rows[0] ** 2)) for rows in by_trait]
    return np.vstack([*means, *sds, by_trait[-1][2:].clip(0, 1)])


def _compute_tail_weights(grid: Grid, cuts: Sequence[float]) -> Floats:
    """Compute (cuts, points). A smooth posterior is a sum of sincs on the grid (Whittaker's
    cardinal series), and the part of a sinc above a cut is given by the sine integral."""
    steps = (grid.theta - np.asarray(cuts, dtype=float)[:, None]) / grid.step
    weights: Floats = 0.5 + sici(np.pi * steps)[0] / np.pi
    return weights
