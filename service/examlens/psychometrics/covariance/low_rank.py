"""The low-rank covariance for a long test, at a cost linear in the number of responses.

If the examinees' traits were known, the nodes' estimates would be independent, and the information
matrix I would equal its diagonal blocks B, one per node. A long test nearly determines the traits,
except for their scale: if every θ moves to θ + h(θ) for a smooth h, and the items' curves move with
it, only the population's density changes the likelihood much. So I differs from B only in a few
directions U: those of such shifts, and those of the parameters that belong to no single node. The
covariance is that of B, with its part within U replaced by the true one:

    I⁻¹ ≈ B⁻¹ − U·(UᵀBU)⁻¹·Uᵀ + U·(UᵀIU)⁻¹·Uᵀ

By Woodbury's identity this is exact if I − B = BU·C·UᵀB for some C. Both B and UᵀIU are
cross-products of the examinees' gradients, so I itself is never formed.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermevander
lazy from scipy.linalg import orth

from examlens.psychometrics.covariance.common import (
    MAX_INFLATION,
    RIDGE,
    Covariances,
    compute_asymptote_precisions,
    compute_covariance_root,
    get_unshared_free_mask,
)
from examlens.psychometrics.covariance.examinee_gradients import ExamineeGradients
from examlens.psychometrics.data.arrays import Floats, safe_divide
from examlens.psychometrics.estimation.objective import Objective
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.layout import NodeSet
from examlens.psychometrics.models.trait_tables import Rows

_DEGREE = 5  # of the polynomials h
_Z = np.linspace(-4, 4, 33)  # where the curves are compared, in SDs of the reference population
_DENSITY = np.exp(-(_Z**2) / 2) / np.exp(-(_Z**2) / 2).sum()


def compute_expected_blocks(calibration: Calibration, response_data: ResponseData) -> list[Floats]:
    """Compute B from the model's probabilities, where too few responses estimate it poorly."""
    objective = Objective(response_data, calibration.constraints)
    parameters = calibration.parameters
    derivatives = objective.evaluate(parameters, objective.build_grids(parameters)).derivatives
    assert derivatives.missing_information is not None
    return [
        complete - missing
        for complete, missing in zip(
            derivatives.node_informations, derivatives.missing_information.nodes, strict=True
        )
    ]


def compute_low_rank_covariance(
    calibration: Calibration, sample: ResponseData, examinees: int, blocks: list[Floats] | None
) -> Covariances | None:
    """Compute the covariance, with the information in `sample` scaled to `examinees`.

    `blocks` is B without the priors, for each node set, or None to estimate it from `sample`.
    Return None if one of the directions is not identified, which requires the full matrix.
    """
    layout = calibration.parameters.layout
    shifts = _compute_shift_directions(calibration, examinees)
    directions = np.hstack([shifts, _build_common_directions(calibration)])
    blocks, information = _compute_information(calibration, sample, examinees, directions, blocks)
    true_root = compute_covariance_root(information)
    if np.isnan(true_root).any():
        return None
    true_part = directions @ true_root
    # The common directions have no part in B, since they belong to no block.
    in_blocks = sum(
        np.tensordot(
            shifts[nodes.parameter_indices],
            block @ shifts[nodes.parameter_indices],
            axes=([0, 1], [0, 1]),
        )
        for nodes, block in zip(layout.sets, blocks, strict=True)
    )
    replaced_part = shifts @ np.linalg.pinv(np.asarray(in_blocks), hermitian=True)

    free = get_unshared_free_mask(calibration)
    node_covariances = []
    for nodes, block in zip(layout.sets, blocks, strict=True):
        covariance = _invert_masked(block, nodes.get_view(free))
        covariance -= replaced_part[nodes.parameter_indices] @ shifts[nodes.parameter_indices].mT
        covariance += true_part[nodes.parameter_indices] @ true_part[nodes.parameter_indices].mT
        inflation = np.einsum("nii,nii->ni", covariance, block)
        identified = (inflation > 0) & (inflation <= MAX_INFLATION)
        unidentified = (nodes.get_view(free) > 0) & ~identified
        covariance[unidentified[:, :, None] | unidentified[:, None, :]] = np.nan
        node_covariances.append(covariance)
    return node_covariances, (true_part[layout.size :] ** 2).sum(axis=1)


def _compute_information(
    calibration: Calibration,
    sample: ResponseData,
    examinees: int,
    directions: Floats,
    expected_blocks: list[Floats] | None,
) -> tuple[list[Floats], Floats]:
    """Compute B, as (items, size, size) for each node set, and UᵀIU."""
    sets = calibration.parameters.layout.sets
    gradients = ExamineeGradients(calibration, sample.max_item_count)
    blocks: list[Floats] = [
        np.zeros((*nodes.parameter_indices.shape, nodes.family.size)) for nodes in sets
    ]
    information = np.zeros((directions.shape[1], directions.shape[1]))
    float32_directions = directions.astype(np.float32)

    def compute_products(sample_block: Block) -> tuple[list[tuple[Rows, Floats]], Floats]:
        batch, node_products = sample_block.as_dense(), []
        posterior = gradients.quadrature.compute_posterior(batch)
        indices, by_population = gradients.compute_for_population(batch, posterior)
        projected = float32_directions[indices].T @ by_population
        for set_index, nodes in enumerate(sets):
            members, by_node = gradients.compute_for_node_set(batch, posterior, set_index)
            projected += np.tensordot(
                float32_directions[nodes.parameter_indices[members].T],
                by_node,
                axes=([0, 1], [0, 1]),
            )
            if expected_blocks is None:
                node_products.append((members, np.einsum("ine,jne->nij", by_node, by_node)))
        return node_products, projected @ projected.T

    for node_products, direction_products in sample.map_parts(compute_products, sample.blocks):
        for block, (members, products) in zip(blocks, node_products, strict=False):
            block[members] += products
        information += direction_products

    priors = compute_asymptote_precisions(calibration)
    # The inverse of a sum of n outer products of p values is biased by n/(n − p − 1).
    scale = examinees / (sample.size - directions.shape[1] - 1)
    blocks = [
        block + nodes.get_view(priors)[..., None] * np.eye(nodes.family.size)
        for nodes, block in zip(
            sets, expected_blocks or [scale * block for block in blocks], strict=True
        )
    ]
    return blocks, scale * information + (directions.T * priors) @ directions


def _compute_shift_directions(calibration: Calibration, examinees: int) -> Floats:
    """Compute (vector, directions): an orthonormal basis of the nodes' change under a shift."""
    layout = calibration.parameters.layout
    by_trait = np.zeros((len(calibration.constraints.free), len(layout.designs), _DEGREE + 1))
    for nodes in layout.sets:
        by_trait[nodes.parameter_indices, nodes.trait] = _project_shifts(
            calibration, nodes, examinees
        )
    # Rounding must not change fixed parameters.
    basis: Floats = orth(by_trait.reshape(len(by_trait), -1), rcond=1e-6)
    return basis * get_unshared_free_mask(calibration)[:, None]


def _project_shifts(calibration: Calibration, nodes: NodeSet, examinees: int) -> Floats:
    """Compute (items, size, polynomials): the change in values that best matches θ + h(θ).

    It is the least-squares fit to the change in the log-odds, weighted by the information. For
    the trait's location and scale, where h is linear, it is exact.
    """
    population = calibration.parameters.population
    values = nodes.get_view(calibration.parameters.values)
    theta = population.mean[nodes.trait] + population.sd[nodes.trait] * _Z
    probabilities = nodes.family.compute_probabilities(values, theta)[:, :, None]
    by_values = nodes.family.compute_derivatives(values, theta)
    by_theta = values[:, SLOPE, None] * by_values[:, :, nodes.family.intercepts].sum(axis=2)
    by_shifts = by_theta[:, :, None] * hermevander(_Z, _DEGREE).T
    # The information between two derivatives is their covariance over the categories.
    centered = by_values - (probabilities * by_values).sum(axis=0)
    weighted = examinees * _DENSITY * probabilities * centered
    information = (weighted @ by_values.mT).sum(axis=0)
    information += nodes.get_view(compute_asymptote_precisions(calibration))[..., None] * np.eye(
        values.shape[1]
    )
    inverse = _invert_masked(
        information, nodes.get_view(get_unshared_free_mask(calibration)), ridge=1e-12
    )
    return np.asarray(inverse @ (weighted @ by_shifts.mT).sum(axis=0))


def _build_common_directions(calibration: Calibration) -> Floats:
    """Build (vector, directions) for each free population parameter and any shared slope."""
    constraints = calibration.constraints
    estimated = np.flatnonzero(constraints.free)
    members = [[index] for index in estimated[estimated >= calibration.parameters.layout.size]]
    if len(constraints.shared_slopes):
        members.append(list(constraints.shared_slopes))
    directions = np.zeros((len(constraints.free), len(members)))
    for column, indices in enumerate(members):
        directions[indices, column] = 1
    return directions


def _invert_masked(blocks: Floats, keep_mask: Floats, ridge: float = RIDGE) -> Floats:
    """Invert the rows and columns of each block where `keep_mask` is 1, with 0 elsewhere."""
    scale = safe_divide(keep_mask, np.sqrt(np.einsum("nii->ni", blocks).clip(0)), otherwise=0)
    scales = scale[:, :, None] * scale[:, None, :]
    inverse: Floats = np.linalg.inv(blocks * scales + ridge * np.eye(keep_mask.shape[1])) * scales
    return inverse
