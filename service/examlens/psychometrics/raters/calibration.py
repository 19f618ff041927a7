"""Joint estimation of items, severities and the script SD."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from examlens.psychometrics.data.arrays import Integers, safe_divide
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.lbfgs import LbfgsHistory
from examlens.psychometrics.estimation.objective import Objective
from examlens.psychometrics.estimation.optimizer import Calibration, Optimizer
from examlens.psychometrics.models.definitions import BLANK
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.raters.model import PROFICIENCY, RaterEffects
from examlens.psychometrics.raters.objective import FacetObjective, FacetParameters
from examlens.psychometrics.raters.posterior import FacetQuadrature, RatedData
from examlens.psychometrics.raters.ratings import Ratings
from examlens.psychometrics.raters.subsets import RaterSubsets, find_rater_subsets

# τ is estimated if the score statistic at τ = 0 exceeds MIN_SCRIPT_Z, and retained if it gains
# MIN_SCRIPT_GAIN in log-likelihood, which is a likelihood-ratio test at the 0.5% level.
MIN_SCRIPT_Z, MIN_SCRIPT_GAIN = 0.75, 3.3
INITIAL_SCRIPT_SD = 0.4
MIN_REPEATED_SCRIPTS = 20  # with this many, agreement identifies an item's slope without a prior


@dataclass(frozen=True, kw_only=True)
class FacetCalibration(Calibration):
    """The severities have a rating-weighted mean of 0 in each subset."""

    effects: RaterEffects
    subsets: RaterSubsets
    data: RatedData

    @property
    def rater_parameter_count(self) -> int:
        subset_count = len(np.unique(self.subsets.indices))
        severity_count = len(self.effects.severities) - subset_count
        return severity_count + (self.effects.script_sd > 0)


def fit_facets(
    ratings: Ratings,
    start: Parameters,
    objective: Objective,
    on_iteration: Callable[[], None],
    *,
    is_assignment_random: bool = False,
) -> FacetCalibration:
    """A `solver` for `calibrate`, once `ratings` is bound. Their values are categories.

    The response data has one response for each script: see `RatedData`.
    """
    data = RatedData(objective.response_data, ratings, start)
    unrated_mask = (start.active_mask & ~data.rated_mask)[PROFICIENCY]
    subsets = find_rater_subsets(
        data.ratings, data.response_data, unrated_mask, is_assignment_random=is_assignment_random
    )
    constraints = _remove_slope_priors(objective.constraints, data.ratings)

    def optimize(
        parameters: Parameters, effects: RaterEffects
    ) -> tuple[Calibration, FacetObjective]:
        extended = FacetParameters.extend(parameters, effects, subsets)
        facets = FacetObjective(data.response_data, extended.extend_constraints(constraints), data)
        return Optimizer(facets, on_iteration).run(extended, LbfgsHistory()), facets

    fitted, facets = optimize(start, RaterEffects(np.zeros(ratings.rater_count)))
    estimates, iterations = cast(FacetParameters, fitted.parameters), fitted.iterations
    if _compute_script_z(estimates, facets) > MIN_SCRIPT_Z:
        candidate, _ = optimize(estimates, replace(estimates.effects, script_sd=INITIAL_SCRIPT_SD))
        iterations += candidate.iterations
        if (candidate.value - fitted.value) * data.response_data.size > MIN_SCRIPT_GAIN:
            fitted, estimates = candidate, cast(FacetParameters, candidate.parameters)
    return FacetCalibration(
        estimates.to_base(),
        constraints,
        converged=fitted.converged,
        iterations=iterations,
        value=fitted.value,
        log_likelihood=fitted.log_likelihood,
        effects=estimates.effects,
        subsets=subsets,
        data=data,
    )


def find_identified_items(ratings: Ratings) -> Integers:
    """Return the items whose slope the agreement between raters identifies."""
    repeated_counts = np.bincount(ratings.script_items[ratings.script_sizes > 1])
    return np.flatnonzero(repeated_counts >= MIN_REPEATED_SCRIPTS)


def _remove_slope_priors(constraints: Constraints, ratings: Ratings) -> Constraints:
    """The small-sample prior pulls slopes toward 1, far below those of consistent raters."""
    prior = constraints.priors.slopes
    is_identified = np.isin(np.arange(len(prior.strength)), find_identified_items(ratings))
    prior = replace(prior, strength=np.where(is_identified, 0, prior.strength))
    return replace(constraints, priors=replace(constraints.priors, slopes=prior))


def _compute_script_z(parameters: FacetParameters, objective: FacetObjective) -> float:
    """Return the score statistic for τ² > 0: the covariance of the residuals within scripts.

    It is conservative, because its variance ignores that the other parameters were estimated.
    An examinee with one item cannot separate θ from the quality of that script.
    """
    data = objective.data
    is_informative = data.response_data.codes.count_by_examinee(BLANK) > 1
    if not is_informative[data.ratings.script_examinees[data.ratings.script_sizes > 1]].any():
        return 0.0
    grids = objective.build_grids(parameters)
    quadrature = FacetQuadrature(parameters, parameters.effects, data, grids, objective.dtype)
    cell_means = np.empty((len(data.ratings.cells), len(quadrature.quality)), objective.dtype)
    for batch in quadrature.cell_batches:
        probabilities = batch.nodes.family.compute_probabilities(batch.values, quadrature.quality)
        cell_means[batch.rows] = np.tensordot(
            np.arange(1, len(probabilities) + 1), probabilities, 1
        )
    total = sum_of_squares = 0.0
    for block in data.response_data.blocks:
        rated, (_, quality) = data.get_block(block), quadrature.compute_joint_posterior(block)
        ratings, means = rated.ratings, cell_means[rated.cells]
        categories = ratings.values.astype(objective.dtype)
        # The products of distinct residuals are (Σ residual)² − Σ residual².
        products = (rated.category_sums[:, None] - rated.script_counts @ means) ** 2
        products -= ratings.sum_by_script(categories**2)[:, None] + rated.script_counts @ means**2
        products += 2 * (rated.build_script_matrix(categories) @ means)
        scores = np.einsum("sq,sq->s", products, quality.marginals[quality.script_rows])
        scores *= parameters.slopes[PROFICIENCY][ratings.script_items] ** 2
        examinee_scores = (rated.membership @ scores)[is_informative[block.examinees]]
        total += float(examinee_scores.sum())
        sum_of_squares += float(examinee_scores @ examinee_scores)
    return float(safe_divide(total, np.sqrt(sum_of_squares), otherwise=0))
