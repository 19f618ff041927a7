"""The block-diagonal covariance for a large item pool, with one block per node.

So few examinees share a pair of items that their estimates are nearly independent. The cost is
then linear in the number of responses, and not quadratic in the number of items.
"""

import numpy as np

from examlens.psychometrics.covariance.common import (
    Covariances,
    compute_asymptote_precisions,
    get_unshared_free_mask,
    get_weightings,
)
from examlens.psychometrics.covariance.examinee_gradients import ExamineeGradients
from examlens.psychometrics.data.arrays import Floats, safe_divide
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.response_data import ResponseData

# The sandwich's outer matrix is summed by weight, and its inner one by squared weight. Without
# weights there is one sum, which serves as both.
_BY_WEIGHT, _BY_SQUARES = 0, -1


def compute_block_diagonal_covariance(
    calibration: Calibration, sample: ResponseData, examinees: int
) -> Covariances:
    """Compute the covariance, with the information in `sample` scaled to `examinees`."""
    layout = calibration.parameters.layout
    set_products, population_products = _compute_cross_products(calibration, sample, examinees)
    priors = _compute_prior_precisions(calibration)
    free = get_unshared_free_mask(calibration)
    node_covariances = []
    for nodes, products in zip(layout.sets, set_products, strict=True):
        identity = np.eye(nodes.family.size)
        keep_mask = nodes.get_view(free)
        information = products + nodes.get_view(priors)[..., None] * identity
        information *= keep_mask[..., None] * keep_mask[:, None]
        inverse = np.linalg.inv(information[_BY_WEIGHT] + 1e-9 * identity)
        node_covariances.append(inverse @ information[_BY_SQUARES] @ inverse)
    if len(calibration.constraints.shared_slopes):
        slope_information = np.sum(
            [products[:, :, SLOPE, SLOPE].sum(axis=1) for products in set_products], axis=0
        )
        for covariance in node_covariances:
            covariance[:, SLOPE, SLOPE] = (
                slope_information[_BY_SQUARES] / slope_information[_BY_WEIGHT] ** 2
            )
    variances = safe_divide(
        population_products[_BY_SQUARES], population_products[_BY_WEIGHT] ** 2, otherwise=0
    )
    return node_covariances, variances[layout.size :]


def _compute_cross_products(
    calibration: Calibration, sample: ResponseData, examinees: int
) -> tuple[list[Floats], Floats]:
    """Compute (weightings, items, size, size) for each node set, and the squared gradients of
    the populations' parameters as (weightings, vector)."""
    gradients = ExamineeGradients(calibration, sample.max_item_count)
    weighting_count = len(get_weightings(sample.blocks[0]))
    set_products: list[Floats] = [
        np.zeros((weighting_count, len(nodes.items), nodes.family.size, nodes.family.size))
        for nodes in calibration.parameters.layout.sets
    ]
    population_products = np.zeros((weighting_count, len(calibration.constraints.free)))
    for block in (sample_block.as_sparse() for sample_block in sample.blocks):
        posterior = gradients.quadrature.compute_posterior(block)
        ones = np.ones(len(block.examinees))
        weightings = np.array(
            [ones if weighting is None else weighting for weighting in get_weightings(block)]
        )
        weightings *= examinees / sample.size
        indices, by_population = gradients.compute_for_population(block, posterior)
        population_products[:, indices] += weightings @ (by_population**2).T
        for set_index, total in enumerate(set_products):
            answers = gradients.compute_for_answers(block, posterior, set_index)
            _, node_count, size, _ = total.shape
            for weighting, row, column in np.ndindex(weighting_count, size, size):
                weights = weightings[weighting, answers.examinee]
                products = weights * answers.gradient[:, row] * answers.gradient[:, column]
                total[weighting, :, row, column] += np.bincount(answers.node, products, node_count)
    return set_products, population_products


def _compute_prior_precisions(calibration: Calibration) -> Floats:
    precisions = compute_asymptote_precisions(calibration)
    parameters, constraints = calibration.parameters, calibration.constraints
    for indices, slopes in zip(parameters.layout.slope_indices, parameters.slopes, strict=True):
        estimated = (indices >= 0) & constraints.free[indices]
        by_item = constraints.priors.slopes.compute_conditional_precision(slopes, estimated)
        precisions[indices[estimated]] += by_item[estimated]
    return precisions
