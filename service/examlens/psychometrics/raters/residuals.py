"""One pass over the ratings at the final estimates, for fit statistics and standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.threads import map_in_threads
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.expectation import sum_linear_constants
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import SCORING_SPACING, build_scoring_grids
from examlens.psychometrics.raters.model import (
    PROFICIENCY,
    RaterEffects,
    compute_category_probabilities,
)
from examlens.psychometrics.raters.posterior import FacetQuadrature, RatedData
from examlens.psychometrics.raters.ratings import Ratings

_RATINGS_PER_BATCH = 2048


@dataclass(frozen=True)
class RatingMoments:
    """The first four arrays are (ratings,), in the order of `RatedData.ratings`.

    A rating is predicted from everything else about its examinee. Under the model, its residual
    then has exactly the predicted variance, however few other ratings and responses there are.
    """

    means: Floats
    variances: Floats
    fourth_moments: Floats  # central
    information: Floats  # the posterior mean of the category's variance given quality
    posterior_means: Floats  # (examinees,), of proficiency
    posterior_variances: Floats
    log_likelihood: float  # on the scoring grid
    # The sum of the outer products of the examinees' gradients. Its rows are the values of all
    # nodes and then log τ, and those of nodes without raters are 0.
    item_information: sparse.csr_array


def compute_rating_moments(
    parameters: Parameters, effects: RaterEffects, data: RatedData
) -> RatingMoments:
    response_data, size = data.response_data, parameters.layout.size + 1
    grids = data.load.refine_grids(
        build_scoring_grids(parameters, SCORING_SPACING, response_data.max_item_count),
        parameters.select_nodes(data.rated_mask),
        effects.script_sd,
        SCORING_SPACING,
    )
    quadrature = FacetQuadrature(parameters, effects, data, grids, np.float64)
    theta = quadrature.theta[PROFICIENCY]
    moments = np.empty((4, len(data.ratings)))
    posterior_means, posterior_variances = np.zeros((2, response_data.shape[1]))
    log_likelihood = sum_linear_constants(quadrature, response_data)
    log_likelihood += data.compute_log_constant(parameters, effects)
    nodes_by_item = {
        item: (indices, curves)
        for nodes, values in parameters.iter_sets(PROFICIENCY)
        for item, indices, curves in zip(
            nodes.items.tolist(),
            nodes.parameter_indices,
            compute_category_probabilities(nodes.family, values, quadrature.quality).swapaxes(0, 1),
            strict=True,
        )
    }

    def summarize_block(block: Block) -> tuple[float, sparse.csr_array]:
        """Fill the block's entries of the arrays. Return its log-likelihood and information."""
        rated = data.get_block(block)
        posterior, quality = quadrature.compute_joint_posterior(block)
        weights = np.ones(rated.examinee_count) if block.weights is None else block.weights
        marginal = posterior.marginals[PROFICIENCY]
        posterior_means[block.examinees] = theta @ marginal
        posterior_variances[block.examinees] = theta**2 @ marginal - (theta @ marginal) ** 2
        ratings, marginals = rated.ratings, np.ascontiguousarray(quality.marginals)
        script_sd_columns = np.full(len(quality.sd_gradients), size - 1)
        entries = [(quality.sd_gradients, ratings.script_examinees, script_sd_columns)]
        for item, rows in _iter_item_batches(ratings):
            columns, curves = nodes_by_item[item]
            moments[:, rated.rows[rows]], gradients = _summarize_ratings(
                ratings.values[rows],
                effects.get_severities(ratings.raters[rows]),
                marginals.take(quality.script_rows[ratings.script_indices[rows]], axis=0),
                curves,
                quadrature.quality,
            )
            examinees = ratings.examinees[rows].repeat(len(columns))
            entries.append((gradients.ravel(), examinees, np.tile(columns, len(rows))))
        values, row_indices, column_indices = (
            np.concatenate(part) for part in zip(*entries, strict=True)
        )
        matrix = sparse.csr_array(
            (values, (row_indices, column_indices)), shape=(rated.examinee_count, size)
        )
        information = (matrix.T @ sparse.diags_array(weights) @ matrix).tocsr()
        return float(posterior.log_likelihoods @ weights), information

    item_information = sparse.csr_array((size, size))
    for block_total, block_information in map_in_threads(summarize_block, response_data.blocks):
        log_likelihood += block_total
        item_information = item_information + block_information
    means, variances, fourth_moments, information = moments
    return RatingMoments(
        means,
        variances,
        fourth_moments,
        information,
        posterior_means,
        posterior_variances,
        log_likelihood,
        item_information,
    )


def _summarize_ratings(
    observed: Integers, severities: Floats, marginals: Floats, curves: Floats, quality: Floats
) -> tuple[Floats, Floats]:
    """Return the four rows of `RatingMoments`, and each rating's gradient (ratings, size).

    `curves`, (categories, points), are one item's probabilities at severity 0. A severity only
    multiplies each category by a factor, so every sum over the points is a matrix product.
    """
    categories = np.arange(len(curves), dtype=float)
    factors = np.exp(-np.outer(severities, categories))
    predicted = factors * ((marginals * (1 / curves).take(observed, axis=0)) @ curves.T)
    predicted /= predicted.sum(axis=1, keepdims=True)
    means = predicted @ categories
    squares = (categories - means[:, None]) ** 2
    inverse_totals = 1 / (factors @ curves)
    mean_curves = (factors * categories) @ curves * inverse_totals
    expected = factors * ((marginals * inverse_totals) @ curves.T)
    weighted_means = marginals * mean_curves
    moments = [
        means,
        np.vecdot(predicted, squares),
        np.vecdot(predicted, squares**2),
        (expected @ categories**2 - np.vecdot(weighted_means, mean_curves)).clip(0),
    ]
    gradients = (observed[:, None] >= categories) - expected @ np.tri(len(categories))
    gradients[:, SLOPE] = observed * (marginals @ quality) - weighted_means @ quality
    return np.array(moments), gradients


def _iter_item_batches(ratings: Ratings) -> Iterator[tuple[int, Integers]]:
    """Yield an item with some of its rows in `ratings`."""
    order = np.argsort(ratings.items, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ratings.items[order])) + 1):
        for start in range(0, len(rows), _RATINGS_PER_BATCH):
            yield int(ratings.items[rows[0]]), rows[start : start + _RATINGS_PER_BATCH]
