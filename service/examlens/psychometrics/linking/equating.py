"""Calibration on a reference scale, with fixed parameters for the common items."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, safe_divide
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.linking.drift import Anchors, Displacements, compute_displacements
from examlens.psychometrics.linking.link_error import LinkVariances, compute_link_variances
from examlens.psychometrics.linking.trend import TREND_CRITICAL_Z
from examlens.psychometrics.models.parameters import Parameters

MIN_ANCHORS = 4
DRIFT_CRITICAL_Z = 3.0  # standard errors of a displacement
_MAX_ROUNDS = 6
MIN_EXAMINEES_FOR_SD = 200  # with fewer in either sitting, the cohort's SD is regularized
LOG_SD_PRIOR_SD = 0.15  # of a cohort's log SD about that of the base population

# SDs of an item's displacement, in SDs of the base population, for `compute_unrelated_log_odds`.
_SAME_ITEM_SD, _DIFFERENT_ITEM_SDS = 0.15, (0.6, 1.3)
# A bank identifies its items, so large effects of position and context must not reject them.
_BANK_ITEM_SD = 0.4
_OUTLIER_PROPORTION = 0.2


class FitFunction(Protocol):
    """Calibrates the new cohort. The arguments are those of `calibrate`."""

    def __call__(self, *, fixed: Parameters, fixed_sds: Floats | None = None) -> Calibration: ...


@dataclass(frozen=True)
class Equating:
    """Arrays are (traits, items), NaN or false for a node that is no anchor."""

    calibration: Calibration
    displacements: Displacements
    drifted: Bools
    fixed: Bools
    variances: LinkVariances
    log_sd_variance: Floats  # (traits,): of a regularized SD; NaN where the fit estimated the SD


def equate(
    response_data: ResponseData,
    anchors: Anchors,
    fit: FitFunction,
    *,
    base_sds: Floats,
    drift_threshold: float,
    release: bool,
) -> Equating:
    """Link `response_data` to `anchors`. `fit` calibrates it with the given nodes fixed.

    A drifting anchor shifts the scale, which biases the other displacements. Drifted anchors are
    therefore released, the model is refitted, and all are retested, until the set is stable.
    """
    fixable_mask = anchors.parameters.active_mask & anchors.fixable_mask
    fixed_mask = _drop_sparse_propensity_anchors(fixable_mask)
    for rounds_left in reversed(range(_MAX_ROUNDS)):
        fitted = fit(fixed=anchors.parameters.select_nodes(fixed_mask))
        displacements = compute_displacements(anchors, fitted.parameters, response_data, fixed_mask)
        drifted = _detect_drift(anchors, displacements, drift_threshold)
        # A released anchor whose responses no longer vary is inactive, and counts as drifted.
        drifted |= (
            fixable_mask & ~fitted.parameters.active_mask & fixed_mask.any(axis=1, keepdims=True)
        )
        stable_mask = _drop_sparse_propensity_anchors(fixable_mask & ~drifted)
        if not (release and rounds_left) or (stable_mask == fixed_mask).all():
            break
        if stable_mask[-1].sum() < MIN_ANCHORS:
            fixed_mask = stable_mask  # the caller raises the error
            break
        fixed_mask = stable_mask
    variances = compute_link_variances(
        anchors, displacements, fixed_mask, fitted.parameters, response_data
    )
    log_sd_variance = np.full(len(fixed_mask), np.nan)
    if fixed_mask[-1].sum() >= MIN_ANCHORS:
        sds = _estimate_small_sample_sds(response_data, anchors, fit, fitted.parameters, fixed_mask)
        if not np.isnan(sds).all():
            sampling_variance = variances.log_scale + 1 / (2 * response_data.size)
            weights = LOG_SD_PRIOR_SD**2 / (LOG_SD_PRIOR_SD**2 + sampling_variance)
            fixed_sds = base_sds * (sds / base_sds) ** weights
            fitted = fit(fixed=anchors.parameters.select_nodes(fixed_mask), fixed_sds=fixed_sds)
            log_sd_variance = np.where(np.isnan(sds), np.nan, weights * sampling_variance)
    return Equating(
        calibration=fitted,
        displacements=displacements,
        drifted=drifted,
        fixed=fixed_mask,
        variances=variances,
        log_sd_variance=log_sd_variance,
    )


def _detect_drift(anchors: Anchors, displacements: Displacements, threshold: float) -> Bools:
    shifts, errors = displacements.shift, displacements.se
    dispersion = anchors.trends.estimate_dispersion(shifts[-1], errors[-1]) if anchors.trends else 1
    drifted: Bools = (displacements.size > threshold) & (
        np.abs(shifts) > DRIFT_CRITICAL_Z * dispersion * errors
    )
    if anchors.trends:
        change, error = anchors.trends.estimate_change(shifts[-1], errors[-1])
        sizes = np.abs(change) * safe_divide(displacements.size[-1], np.abs(shifts[-1]))
        is_significant = np.abs(change) > TREND_CRITICAL_Z * dispersion * error
        drifted[-1] |= (sizes > threshold) & is_significant
    return drifted


def _drop_sparse_propensity_anchors(fixed_mask: Bools) -> Bools:
    """Clear propensity anchors if under `MIN_ANCHORS`; that trait then uses the new scale."""
    keep_mask = fixed_mask.copy()
    keep_mask[:-1] &= fixed_mask[:-1].sum(axis=1, keepdims=True) >= MIN_ANCHORS
    return keep_mask


def _estimate_small_sample_sds(
    response_data: ResponseData,
    anchors: Anchors,
    fit: FitFunction,
    fitted: Parameters,
    fixed_mask: Bools,
) -> Floats:
    """Estimate the cohort's SD, (traits,), where either sitting is small; NaN elsewhere.

    Errors spread the difficulties of anchors from a small sitting. A fit that holds them explains
    the less extreme proportions correct by a larger SD, which stretches the scale. The ratio of
    the anchors' mean slopes, in a separate calibration and in the earlier one, has no such bias.
    """
    sds = np.full(len(fixed_mask), np.nan)
    separate: Parameters | None = None
    for trait in np.flatnonzero(fixed_mask.any(axis=1)):
        if (
            np.quantile(anchors.examinee_count[trait, fixed_mask[trait]], 0.25, method="lower")
            < MIN_EXAMINEES_FOR_SD
        ):
            # An empty `fixed` fixes nothing, and selects the slope prior of a linked fit.
            separate = (
                separate or fit(fixed=fitted.select_nodes(np.zeros_like(fixed_mask))).parameters
            )
            index = trait, fixed_mask[trait] & separate.active_mask[trait]
            new_sum = separate.slopes[index].sum()
            reference_sum = anchors.parameters.slopes[index].sum()
            is_defined = new_sum > 0 and reference_sum > 0
            sds[trait] = new_sum / reference_sum if is_defined else fitted.population.sd[trait]
        elif response_data.size < MIN_EXAMINEES_FOR_SD:
            sds[trait] = fitted.population.sd[trait]
    return sds


def compute_unrelated_log_odds(
    displacements: Displacements, base_sd: float, *, is_bank: bool = False
) -> float:
    """Compute the log-likelihood ratio that the anchors mostly differ from the reference items.

    Each displacement on proficiency comes from a mixture of the same item and a different one.
    The hypotheses are that `_OUTLIER_PROPORTION` of the items are the same, or are different.
    """
    measured_mask = np.isfinite(displacements.shift[-1]) & np.isfinite(displacements.se[-1])
    shifts, errors = displacements.shift[-1, measured_mask], displacements.se[-1, measured_mask]
    same_sd = _BANK_ITEM_SD if is_bank else _SAME_ITEM_SD
    variances = errors**2 + (base_sd * np.array([[same_sd, *_DIFFERENT_ITEM_SDS]]).T) ** 2
    log_densities = -(shifts**2 / variances + np.log(variances)) / 2
    densities = np.exp(log_densities - log_densities.max(axis=0))
    same, different = densities[0], densities[1:].mean(axis=0)
    unrelated = _OUTLIER_PROPORTION * same + (1 - _OUTLIER_PROPORTION) * different
    related = (1 - _OUTLIER_PROPORTION) * same + _OUTLIER_PROPORTION * different
    return float(np.log(unrelated / related).sum())
