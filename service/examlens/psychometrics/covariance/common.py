"""Types and functions shared by the covariance methods."""

import numpy as np
lazy from scipy.linalg import lapack

from examlens.psychometrics.data.arrays import Floats, safe_divide
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.likelihood.blocks import Block

# A parameter counts as not identified if the others inflate its variance by more than this.
MAX_INFLATION = 1e5
RIDGE = 0.1 / MAX_INFLATION  # on a unit diagonal, it lets a singular matrix be inverted

# For each set of nodes, (items, size, size); and the variance of each population parameter.
# Fixed parameters have variance 0, and unidentified ones have NaN.
Covariances = tuple[list[Floats], Floats]


def get_weightings(block: Block) -> list[Floats | None]:
    """Return the weightings that the sandwich estimator needs: weights and their squares."""
    return [None] if block.weights is None else [block.weights, block.weights**2]


def compute_asymptote_precisions(calibration: Calibration) -> Floats:
    """Compute the lower asymptote priors' terms on the diagonal of the information matrix."""
    precisions = np.zeros(len(calibration.constraints.free))
    for nodes in calibration.parameters.layout.sets:
        if nodes.family.asymptote_index is not None:
            prior = calibration.constraints.priors.asymptotes.select_items(nodes.items)
            nodes.get_view(precisions)[:, nodes.family.asymptote_index] = prior.compute_precision()
    return precisions


def get_unshared_free_mask(calibration: Calibration) -> Floats:
    """Return 1 for each estimated parameter, other than a slope that several nodes share."""
    mask = calibration.constraints.free.astype(float)
    mask[calibration.constraints.shared_slopes] = 0
    return mask


def compute_covariance_root(
    information: Floats, squared_weight_information: Floats | None = None
) -> Floats:
    """Compute R such that R·Rᵀ is the covariance, with NaN rows for unidentified parameters.

    The covariance is A⁻¹, or with weights the sandwich A⁻¹·B·A⁻¹ (Binder, 1983), where A is the
    information and B is `squared_weight_information`. With A = UᵀU, R is U⁻¹.
    """
    scale = safe_divide(1, np.sqrt(information.diagonal()), otherwise=0)
    scaled = information * scale * scale[:, None]
    np.fill_diagonal(scaled, 1 + RIDGE)
    try:
        factor = np.linalg.cholesky(scaled, upper=True)
    except np.linalg.LinAlgError:
        return np.full_like(information, np.nan)
    root = _invert_triangular(factor)
    unidentified = (np.einsum("ij,ij->i", root, root) > MAX_INFLATION) | (scale == 0)
    if squared_weight_information is not None:
        values, vectors = np.linalg.eigh(
            root.T @ (squared_weight_information * scale * scale[:, None]) @ root
        )
        root = root @ (vectors * np.sqrt(values.clip(0)))
    root *= np.where(unidentified, np.nan, scale)[:, None]
    return root


def _invert_triangular(upper: Floats) -> Floats:
    """Invert `upper`. On a small matrix, SciPy's routine saves less time than its import takes."""
    if len(upper) < 200:
        return np.linalg.inv(upper)
    inverse: Floats = lapack.dtrtri(np.asarray(upper, np.float64))[0]
    return inverse
