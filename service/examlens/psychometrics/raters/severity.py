"""Severities as they are reported, and as they are applied to examinees."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.raters.calibration import FacetCalibration
from examlens.psychometrics.raters.errors import compute_severity_covariance
from examlens.psychometrics.raters.objective import compute_prior_precisions
from examlens.psychometrics.raters.ratings import NO_RATER
from examlens.psychometrics.raters.residuals import RatingMoments

# Shrinkage moves an estimate by at most this many standard errors (Efron and Morris, 1972), so a
# single harsh rater in a uniform panel is still corrected.
MAX_SHRINKAGE = 2.0
_CANDIDATE_VARIANCES = np.concatenate([[0.0], np.geomspace(1e-4, 25, 250)])


@dataclass(frozen=True)
class Severities:
    """Each array is (raters,), in logits.

    `reported` sums to 0 in each subset. That origin moves with the noisy estimate of any rater who
    has few ratings, so the others are relative to the subset's rating-weighted mean instead.
    """

    reported: Floats
    errors: Floats  # of `reported`; NaN for a rater who cannot be compared with any other
    z_scores: Floats  # NaN where `errors` is
    applied: Floats  # the empirical Bayes estimate
    sd: float  # of the true severities


def summarize_severities(calibration: FacetCalibration, moments: RatingMoments) -> Severities:
    subsets, severities = calibration.subsets, calibration.effects.severities
    covariance = compute_severity_covariance(calibration, moments)
    equal_weights = np.sign(subsets.rating_counts)
    variances = covariance.compute_centered_variances(subsets.rating_counts)
    is_comparable = variances > 0
    applied = np.zeros(len(severities))
    applied[is_comparable], sd = _shrink(
        severities[is_comparable],
        variances[is_comparable],
        compute_prior_precisions(subsets.rating_counts[is_comparable]),
    )
    return Severities(
        reported=subsets.center(severities, equal_weights),
        errors=np.sqrt(covariance.compute_centered_variances(equal_weights)),
        z_scores=severities / np.sqrt(np.where(is_comparable, variances, np.nan)),
        applied=subsets.center(applied),
        sd=sd,
    )


def _shrink(estimates: Floats, variances: Floats, prior_precisions: Floats) -> tuple[Floats, float]:
    """Replace the estimation's prior by the normal prior of maximum marginal likelihood.

    Returns the posterior means and that prior's SD. No rater's prior is made wider, because the
    quadratic approximation of a few ratings' likelihood does not hold beyond the estimate.
    """
    scores, information = estimates / variances, (1 / variances - prior_precisions).clip(0)

    def compute_posterior_variances(variance: float) -> Floats:
        prior_variances = np.minimum(variance, 1 / prior_precisions)
        return np.asarray(prior_variances / (1 + information * prior_variances))

    def compute_log_likelihood(variance: float) -> float:
        posterior_variances = compute_posterior_variances(variance)
        terms = scores**2 * posterior_variances + np.log1p(-information * posterior_variances)
        return float(terms.sum() / 2)

    variance = max(_CANDIDATE_VARIANCES.tolist(), key=compute_log_likelihood)
    means, limit = scores * compute_posterior_variances(variance), np.sqrt(variances)
    limit *= MAX_SHRINKAGE
    return means.clip(estimates - limit, estimates + limit), float(np.sqrt(variance))


def estimate_subset_sd(calibration: FacetCalibration, moments: RatingMoments) -> float:
    """Return the error in proficiency if unlinked subsets differ in severity and not in cohort.

    The data cannot distinguish the two. The error's variance is that of the posterior means between
    subsets, by a one-way analysis of variance, divided by their reliability.
    """
    ratings = calibration.data.ratings
    ratings = ratings.select(ratings.raters != NO_RATER)
    subset_count = len(calibration.subsets.indices)
    keys = ratings.examinees.astype(np.int64) * subset_count
    keys += calibration.subsets.indices[ratings.raters]
    examinees, subsets = np.divmod(np.unique(keys), subset_count)
    _, subsets, sizes = np.unique(subsets, return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(examinees):
        return 0.0
    means = moments.posterior_means[examinees]
    residuals = means - (np.bincount(subsets, means) / sizes)[subsets]
    between = means.var() - residuals @ residuals / (len(means) - len(sizes))
    if between <= 0:
        return 0.0
    reliability = means.var() / (means.var() + moments.posterior_variances[examinees].mean())
    return float(np.sqrt(between / reliability))
