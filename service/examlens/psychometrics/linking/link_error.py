"""The error of a form's location and unit on the base scale, the first scale of a chain of links.

A node's error has two parts. Its own part is independent of other nodes, and averages out over
the anchors. Its link part is shared by all nodes of the sitting that estimated it, and does not.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chdtri

from examlens.psychometrics.data.arrays import Bools, Floats, safe_divide
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.linking.drift import Anchors, Displacements
from examlens.psychometrics.linking.precision import (
    compute_node_information,
    count_node_responses,
    sum_shift_information,
)
from examlens.psychometrics.models.layout import NodeSet
from examlens.psychometrics.models.parameters import Parameters

_EXCESS_SIGNIFICANCE_LEVEL = 0.05
_WINSORIZE_AT_MADS = 3  # about 2 SDs


@dataclass(frozen=True)
class LinkVariances:
    """Each array is (traits,), and 0 for a trait without anchors."""

    anchor_location: Floats  # from the anchors' parameters and from earlier links
    cohort_location: Floats  # from the new cohort's responses to the anchors
    anchor_log_scale: Floats
    cohort_log_scale: Floats

    @property
    def location(self) -> Floats:
        """The variance that all newly estimated difficulties share."""
        return self.anchor_location + self.cohort_location

    @property
    def log_scale(self) -> Floats:
        """The variance that the logarithms of all newly estimated slopes share."""
        return self.anchor_log_scale + self.cohort_log_scale


def compute_link_variances(
    anchors: Anchors,
    displacements: Displacements,
    fixed_mask: Bools,
    fitted: Parameters,
    response_data: ResponseData,
) -> LinkVariances:
    variances = np.zeros((4, len(fixed_mask)))
    slopes = anchors.parameters.slopes
    for trait, anchor_mask in enumerate(fixed_mask & np.isfinite(displacements.shift)):
        if not anchor_mask.any():
            continue
        index = trait, anchor_mask
        precisions = 1 / displacements.new_variance[index]
        weights = precisions / precisions.sum()
        excess_variance = _estimate_excess_variance(
            displacements.shift[trait], displacements.se[trait] ** 2, anchor_mask
        )
        slope_precisions = slopes[index] ** 2 * displacements.new_slope_precision[index]
        # A common slope has no variance by item, so the new precision is scaled by sample size.
        sample_ratios = (
            response_data.presented_counts[anchor_mask]
            / displacements.reference_examinee_counts[index]
        )
        log_slope_variances = np.maximum(
            displacements.reference_slope_variance[index] / slopes[index] ** 2,
            safe_divide(sample_ratios, slope_precisions, otherwise=0),
        )
        reference_precision = float(safe_divide(1, log_slope_variances, otherwise=0).sum())
        anchor_log_scale = sum_shared_variance(weights, anchors.link_scale_se[index] ** 2)
        anchor_log_scale += 1 / reference_precision if reference_precision else 0
        # An error in the unit grows with the distance from the cohort at which it arose.
        distance = fitted.population.mean[trait] - anchors.parameters.population.mean[trait]
        anchor_location = (
            weights**2 @ (displacements.reference_variance[index] + excess_variance)
            + sum_shared_variance(weights, anchors.link_se[index] ** 2)
            + distance**2 * anchor_log_scale
        )
        variances[:, trait] = (
            anchor_location,
            1 / precisions.sum(),
            anchor_log_scale,
            1 / slope_precisions.sum(),
        )
    return LinkVariances(*variances)


def compute_form_variance(
    variances: LinkVariances,
    fitted: Parameters,
    response_data: ResponseData,
    fixed_mask: Bools,
    scored_mask: Bools,
) -> float:
    """Compute the variance of the scored items' location on proficiency, at the cohort's mean.

    The location is where the form's expected score takes a given value, and its variance follows by
    the delta method. The cohort's responses affect only the items that are estimated, so a form
    that consists of anchors has the anchors' error alone, however small its cohort.
    """
    # An item's effect on the expected score per logit, and the variance of that logit.
    sensitivities, logit_variances = np.zeros((2, *fitted.active_mask.shape))
    for nodes, values in fitted.iter_sets():
        index, theta = (nodes.trait, nodes.items), fitted.population.mean[[nodes.trait]]
        sensitivities[index] = count_node_responses(fitted, nodes, response_data) * safe_divide(
            nodes.family.compute_information(values, theta)[:, 0], values[:, SLOPE] ** 2, 0
        )
        logit_variances[index] = _compute_logit_variances(fitted, nodes, response_data, theta[0])
    weights = sensitivities[-1] * scored_mask
    new_weights = weights * ~fixed_mask[-1]
    if not new_weights.any():
        return float(variances.anchor_location[-1])
    slopes = np.abs(fitted.slopes[-1])
    cohort_variance = (
        (new_weights @ slopes) ** 2 * variances.cohort_location[-1]
        + new_weights**2 @ logit_variances[-1]
    ) / (weights @ slopes) ** 2
    return float(variances.anchor_location[-1] + cohort_variance)


def _compute_logit_variances(
    fitted: Parameters, nodes: NodeSet, response_data: ResponseData, theta: float
) -> Floats:
    """Compute the variance of each node's estimated logit at `theta`: (items,).

    It is least at the center of the node's information. Elsewhere the slope's error adds to it.
    """
    information = compute_node_information(fitted, nodes, response_data)
    shift_precisions = sum_shift_information(nodes.family, information)
    shift_variances = safe_divide(1, shift_precisions, otherwise=0)
    if fitted.model.common_slope:
        return shift_variances
    cross_information = information[:, SLOPE, nodes.family.intercepts].sum(axis=1)
    centers = cross_information * shift_variances
    slope_precisions = information[:, SLOPE, SLOPE] - cross_information * centers
    return shift_variances + safe_divide((theta - centers) ** 2, slope_precisions, otherwise=0)


def sum_shared_variance(weights: Floats, variances: Floats) -> float:
    """Compute the variance of a weighted mean of link errors.

    Along a chain, a later error contains each earlier one, so the covariance of two is the
    smaller variance. Sorting avoids the (anchors, anchors) matrix.
    """
    order = np.argsort(variances)
    tail_weights = weights[order][::-1].cumsum()[::-1]
    return float(np.diff(variances[order], prepend=0) @ tail_weights**2)


def _estimate_excess_variance(shifts: Floats, variances: Floats, fixed_mask: Bools) -> float:
    """Estimate the variance of `shifts` beyond `variances`; 0 unless Cochran's Q is significant.

    It is the DerSimonian–Laird estimate. It covers drift below the threshold, and the errors of
    imported parameters that state none. Released anchors count too, because the fixed ones were
    selected for agreeing; they are winsorized, so that a few outliers add little.
    """
    measured_mask = np.isfinite(shifts) & np.isfinite(variances)
    shifts, variances, fixed_mask = (
        shifts[measured_mask],
        variances[measured_mask],
        fixed_mask[measured_mask],
    )
    if len(shifts) < 2:
        return 0.0
    limit = _WINSORIZE_AT_MADS * np.median(np.abs(shifts))
    shifts = np.where(fixed_mask, shifts, shifts.clip(-limit, limit))
    weights, degrees_of_freedom = 1 / variances, len(shifts) - 1
    q_statistic = weights @ (shifts - np.average(shifts, weights=weights)) ** 2
    if q_statistic <= chdtri(degrees_of_freedom, _EXCESS_SIGNIFICANCE_LEVEL):
        return 0.0
    divisor = weights.sum() - weights @ weights / weights.sum()
    return float((q_statistic - degrees_of_freedom) / divisor)
