"""The sampling errors of severities, and of the items that raters score."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from examlens.psychometrics.covariance.common import compute_covariance_root
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.raters.calibration import FacetCalibration
from examlens.psychometrics.raters.model import PROFICIENCY
from examlens.psychometrics.raters.objective import compute_prior_precisions
from examlens.psychometrics.raters.residuals import RatingMoments
from examlens.psychometrics.raters.subsets import RaterSubsets

MAX_DENSE_SIZE = 1500  # the largest information matrix that is inverted
# In a larger matrix, an examinee with more raters than this adds only to the diagonal. Each of
# their off-diagonal entries is negligible, and the number of entries is quadratic.
_MAX_COUPLED_RATERS = 20


@dataclass(frozen=True)
class SeverityCovariance:
    """The covariance of the severities before they are centered."""

    variances: Floats
    matrix: Floats | None  # None if it is approximated as diagonal
    subsets: RaterSubsets

    def compute_centered_variances(self, weights: Floats) -> Floats:
        """Return the variance of each severity less the weighted mean of its subset."""
        weights, indices = self.subsets.normalize_weights(weights), self.subsets.indices
        if self.matrix is None:
            with_mean = self.variances * weights
        else:
            with_mean = (self.matrix * (indices == indices[:, None])) @ weights
        variances = self.variances - 2 * with_mean + self.subsets.sum_by_subset(weights * with_mean)
        return np.where((weights > 0) & (weights < 1), variances.clip(0), np.nan)


def compute_severity_covariance(
    calibration: FacetCalibration, moments: RatingMoments
) -> SeverityCovariance:
    """Invert the observed information of the severities and the items' locations.

    By Louis's (1982) identity, it is the complete-data information less the posterior covariance
    of the complete-data gradient. That gradient is taken as linear in quality, so each script and
    each examinee subtracts a term of rank one.
    """
    data, rater_count = calibration.data, len(calibration.effects.severities)
    ratings, information = data.ratings, moments.information
    rated_items, item_columns = np.unique(ratings.items, return_inverse=True)
    is_dense = rater_count + len(rated_items) <= MAX_DENSE_SIZE
    # (ratings, parameters): the derivatives of the logits, up to sign.
    design = _build_indicators(ratings.raters + 1, rater_count + 1)[:, 1:]
    if is_dense:
        design = sparse.hstack([design, _build_indicators(item_columns, len(rated_items))], "csr")
    slopes = calibration.parameters.slopes[PROFICIENCY][ratings.items]
    script_precisions = ratings.sum_by_script(slopes**2 * information)
    script_variance = calibration.effects.script_sd**2
    attenuation = 1 / (1 + script_variance * script_precisions)
    scripts = _build_indicators(ratings.script_indices, len(script_precisions))
    by_script = sparse.csr_array(scripts.T @ _scale_rows(design, slopes * information))
    examinees = _build_indicators(ratings.script_examinees, len(moments.posterior_variances)).T
    by_examinee = sparse.csr_array(examinees @ _scale_rows(by_script, attenuation))
    # The cap is the posterior variance under the linearization, which keeps the matrix positive.
    prior_sd = max(population.sd[PROFICIENCY] for population in calibration.parameters.populations)
    max_variances = 1 / (prior_sd**-2 + examinees @ (script_precisions * attenuation))
    missing = sparse.vstack(
        [
            _scale_rows(by_script, np.sqrt(script_variance * attenuation)),
            _scale_rows(by_examinee, np.sqrt(moments.posterior_variances.clip(0, max_variances))),
        ],
        "csr",
    )
    priors = np.zeros(design.shape[1])
    priors[:rater_count] = compute_prior_precisions(calibration.subsets.rating_counts)
    complete = design.T @ _scale_rows(design, information) + sparse.diags_array(priors)
    if is_dense:
        inverse = np.linalg.inv((complete - missing.T @ missing).toarray())
        covariance = inverse[:rater_count, :rater_count]
        return SeverityCovariance(covariance.diagonal(), covariance, calibration.subsets)
    diagonal = complete.diagonal() - missing.power(2).sum(axis=0)
    coupled = missing[np.diff(missing.indptr) <= _MAX_COUPLED_RATERS]
    coupling = sparse.triu(coupled.T @ coupled, k=1).power(2)
    # The Schur complement of each rater, with the block of all the others taken as diagonal.
    variances = 1 / (diagonal - (coupling + coupling.T) @ (1 / diagonal))
    return SeverityCovariance(variances, None, calibration.subsets)


def compute_node_covariances(calibration: FacetCalibration, moments: RatingMoments) -> list[Floats]:
    """By node set, (items, size, size), with the other items taken as known.

    It is 0 for what has no raters or is fixed, and NaN if there are too many parameters.
    """
    layout, constraints = calibration.parameters.layout, calibration.constraints
    is_estimated = np.append(constraints.free[: layout.size], calibration.effects.script_sd > 0)
    for nodes in layout.sets:
        nodes.get_view(is_estimated)[~calibration.data.rated_mask[nodes.trait, nodes.items]] = False
    estimated = np.flatnonzero(is_estimated)
    representatives = np.where(np.isin(estimated, constraints.shared_slopes), -1, estimated)
    distinct, columns = np.unique(representatives, return_inverse=True)
    if len(distinct) > MAX_DENSE_SIZE:
        roots = np.where(is_estimated, np.nan, 0)[:, None]
    else:
        merge = _build_indicators(columns, len(distinct))
        information = merge.T @ moments.item_information[estimated][:, estimated] @ merge
        roots = np.zeros((len(is_estimated), len(distinct)))
        roots[estimated] = compute_covariance_root(information.toarray())[columns]
    set_roots = (roots[nodes.parameter_indices] for nodes in layout.sets)
    return [root @ root.mT for root in set_roots]


def _build_indicators(columns: Integers, column_count: int) -> sparse.csr_array:
    """(rows, column_count), with a single 1 in each row."""
    parts = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return sparse.csr_array(parts, shape=(len(columns), column_count))


def _scale_rows(matrix: sparse.csr_array, factors: Floats) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors) @ matrix)
