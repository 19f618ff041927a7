"""The covariance as the inverse of the whole information matrix.

That matrix is estimated by the cross-product of the examinees' gradients (Berndt, Hall, Hall and
Hausman, 1974).
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from examlens.psychometrics.covariance.common import (
    Covariances,
    compute_asymptote_precisions,
    compute_covariance_root,
    get_weightings,
)
from examlens.psychometrics.covariance.examinee_gradients import ExamineeGradients
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.response_data import ResponseData

_FIXED_ROW = -1


class _Batch(NamedTuple):
    parameter_indices: Integers  # in the parameter vector
    # By weighting: (parameter_indices, examinees), times the square roots of the weights.
    gradients: list[Floats]
    products: list[Floats] | None  # their cross-products, unless those would be larger


def compute_full_covariance(
    calibration: Calibration, sample: ResponseData, examinees: int
) -> Covariances:
    """Compute the covariance, with the information in `sample` scaled to `examinees`."""
    rows = _assign_estimate_rows(calibration.constraints)
    matrices = _compute_information(calibration, sample, examinees)
    return _compute_covariances_from_root(
        calibration,
        compute_covariance_root(*(_reduce_to_estimates(matrix, rows) for matrix in matrices)),
    )


def build_nan_covariance(calibration: Calibration) -> Covariances:
    """Build covariances that are NaN for every estimated parameter."""
    return _compute_covariances_from_root(
        calibration, np.full((calibration.parameter_count, 1), np.nan)
    )


def _assign_estimate_rows(constraints: Constraints) -> Integers:
    """Return each parameter's row among the estimates, or `_FIXED_ROW`. Shared slopes have one."""
    representatives = np.arange(len(constraints.free))
    representatives[constraints.shared_slopes] = constraints.shared_slopes[:1]
    rows = np.full(len(constraints.free), _FIXED_ROW)
    rows[constraints.free] = np.unique(representatives[constraints.free], return_inverse=True)[1]
    return rows


def _compute_covariances_from_root(calibration: Calibration, root: Floats) -> Covariances:
    layout = calibration.parameters.layout
    rows = _assign_estimate_rows(calibration.constraints)
    root = np.vstack([root, np.zeros(root.shape[1])])  # `_FIXED_ROW` selects this last row
    by_set = (root[rows[nodes.parameter_indices]] for nodes in layout.sets)
    node_covariances = [np.einsum("nip,njp->nij", set_root, set_root) for set_root in by_set]
    return node_covariances, (root[rows[layout.size :]] ** 2).sum(axis=1)


def _compute_information(
    calibration: Calibration, sample: ResponseData, examinees: int
) -> list[Floats]:
    """Compute the information matrix of the whole vector, for each weighting."""
    gradients = ExamineeGradients(calibration, sample.max_item_count)
    size = len(calibration.constraints.free)
    totals: list[Floats] = [np.zeros((size, size)) for _ in get_weightings(sample.blocks[0])]
    batches = sample.map_parts(partial(_compute_batch, gradients), sample.blocks)
    # Blocks with the same items are adjacent, so their sum is scattered only once.
    for key, run in groupby(batches, lambda batch: batch.parameter_indices.tobytes()):
        indices = np.frombuffer(key, dtype=np.intp)
        sums = [np.zeros((len(indices), len(indices))) for _ in totals]
        for products in _iter_products(run):
            for total, product in zip(sums, products, strict=True):
                total += product
        for matrix, run_total in zip(totals, sums, strict=True):
            matrix[np.ix_(indices, indices)] += run_total
    for matrix in totals:
        # The inverse of a sum of n outer products is biased by the factor n/(n − p − 1).
        matrix *= examinees / (sample.size - calibration.parameter_count - 1)
        matrix[np.diag_indices(size)] += compute_asymptote_precisions(calibration)
        _add_slope_prior(matrix, calibration)
    return totals


def _compute_batch(gradients: ExamineeGradients, block: Block) -> _Batch:
    indices, by_examinee = gradients.compute_for_block(block.as_dense())
    weighted = [
        by_examinee if weights is None else by_examinee * np.sqrt(weights).astype(np.float32)
        for weights in get_weightings(block)
    ]
    if len(block.examinees) < len(indices):
        return _Batch(indices, weighted, None)
    return _Batch(indices, [], _compute_cross_products(weighted))


def _iter_products(batches: Iterator[_Batch]) -> Iterator[list[Floats]]:
    """Concatenate small `batches` until examinee_count >= parameter_count, so that summing their
    products costs less than computing them."""
    pending: list[list[Floats]] = []
    for batch in batches:
        if batch.products:
            yield batch.products
            continue
        pending.append(batch.gradients)
        if sum(first.shape[1] for first, *_ in pending) >= len(batch.parameter_indices):
            yield _compute_cross_products(map(np.hstack, zip(*pending, strict=True)))
            pending = []
    if pending:
        yield _compute_cross_products(map(np.hstack, zip(*pending, strict=True)))


def _compute_cross_products(matrices: Iterable[Floats]) -> list[Floats]:
    return [matrix @ matrix.T for matrix in matrices]


def _add_slope_prior(information: Floats, calibration: Calibration) -> None:
    prior = calibration.constraints.priors.slopes
    parameters = calibration.parameters
    for indices, slopes in zip(parameters.layout.slope_indices, parameters.slopes, strict=True):
        has_prior = (indices >= 0) & calibration.constraints.free[indices] & (prior.strength > 0)
        if has_prior.any():
            precision = prior.compute_precision(slopes, has_prior)[np.ix_(has_prior, has_prior)]
            information[np.ix_(indices[has_prior], indices[has_prior])] += precision


def _reduce_to_estimates(information: Floats, rows: Integers) -> Floats:
    """Drop the rows and columns of fixed parameters, and sum those with equal `rows`."""
    estimated = np.flatnonzero(rows != _FIXED_ROW)
    order = estimated[np.argsort(rows[estimated], kind="stable")]
    reduced = information[np.ix_(order, order)]
    _, starts = np.unique(rows[order], return_index=True)
    if len(starts) == len(order):
        return reduced
    return np.add.reduceat(np.add.reduceat(reduced, starts, axis=0), starts, axis=1)
