"""The displacement of each anchor from its reference calibration.

Drift is change, not misfit: an item that fitted badly then, and fits as badly now, has not moved.
So the measure is displacement, the change in difficulty that best fits the new responses.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, safe_divide
from examlens.psychometrics.diagnostics.item_fit import (
    NodeCurves,
    compute_mean_credit,
    compute_observed_curves,
    compute_rmsd,
)
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.expectation import TraitCounts
from examlens.psychometrics.likelihood.node_derivatives import NodeDerivatives
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.linking.precision import compute_unit_information, sum_shift_information
from examlens.psychometrics.linking.trend import Trends
from examlens.psychometrics.models.layout import NodeSet
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.priors import DEFAULT_CHOICE_COUNT, AsymptotePrior

# Roughly, a difficulty's variance over its variance with known traits and lower asymptote.
VARIANCE_INFLATION, _INFLATION_WITH_ASYMPTOTE = 1.5, 10


@dataclass(frozen=True)
class Anchors:
    """Reference parameters and their precision."""

    parameters: Parameters
    difficulty_se: Floats  # (traits, items), NaN where the calibration gives none
    examinee_count: Floats  # each node's sample size; infinite where the parameters are exact
    link_se: Floats  # of the location of the sitting that estimated each node; 0 on the base scale
    link_scale_se: Floats  # of the logarithm of that sitting's unit
    fixable_mask: Bools | bool = True  # (items,): the others are tested for drift, but estimated
    trends: Trends | None = None

    def compute_covariance(self, nodes: NodeSet, values: Floats) -> tuple[Floats, Floats]:
        """Compute the covariance of `values`, (items, size, size), and each node's sample size.

        A calibration stores no covariances, so they are derived from the items' curves.
        """
        family = nodes.family
        per_examinee = compute_unit_information(nodes, values, self.parameters.population)
        examinees = self._estimate_sample_sizes(nodes, values, per_examinee)

        estimated = (np.arange(family.size) != SLOPE) | (not self.parameters.model.common_slope)
        both_estimated = estimated[:, None] & estimated
        is_exact = np.isinf(examinees)[:, None, None]
        total = per_examinee * both_estimated * np.where(is_exact, 1, examinees[:, None, None])
        if family.asymptote_index is not None:
            prior = AsymptotePrior(np.array([DEFAULT_CHOICE_COUNT], dtype=float))
            total[:, family.asymptote_index, family.asymptote_index] += prior.compute_precision()
        covariance = np.linalg.inv(total + 1e-6 * np.eye(family.size))
        return covariance * both_estimated * ~is_exact, examinees

    def _estimate_sample_sizes(
        self, nodes: NodeSet, values: Floats, per_examinee: Floats
    ) -> Floats:
        """Return the cohort size, or a smaller one if a difficulty's standard error implies it."""
        family = nodes.family
        value_count = 1 + family.steps  # the slope and the intercepts, without any lower asymptote
        squared_slope = values[:, SLOPE] ** 2 + 1e-12
        # By the delta method: b = −mean(d)/a, so −a·db = b·da + mean(dd).
        derivatives = np.full((len(values), value_count), 1 / family.steps)
        mean_intercept = values[:, family.intercepts].mean(axis=1)
        derivatives[:, SLOPE] = -mean_intercept * values[:, SLOPE] / squared_slope
        inverse = np.linalg.inv(
            per_examinee[:, :value_count, :value_count] + 1e-9 * np.eye(value_count)
        )
        unit_variance = _compute_quadratic_form(inverse, derivatives) / squared_slope
        stated_variance = self.difficulty_se[nodes.trait, nodes.items] ** 2
        implied = safe_divide(unit_variance, stated_variance, otherwise=np.inf)
        inflation = (
            VARIANCE_INFLATION if family.asymptote_index is None else _INFLATION_WITH_ASYMPTOTE
        )
        return np.asarray(
            np.minimum(self.examinee_count[nodes.trait, nodes.items], inflation * implied)
        )


@dataclass(frozen=True)
class Displacements:
    """(traits, items), NaN for a node that is no anchor."""

    shift: Floats  # in difficulty, less the fixed anchors' median; positive if it became harder
    size: Floats  # the root mean square change in the mean credit that the shift makes
    new_variance: Floats  # of the shift, from the new cohort's answers
    reference_variance: Floats  # from the earlier parameters
    new_slope_precision: Floats  # from the new cohort's answers, with the shift estimated
    reference_slope_variance: Floats
    reference_examinee_counts: Floats
    gap: Floats  # RMSD between the new cohort's observed curve and the earlier fitted one

    @property
    def se(self) -> Floats:
        return np.sqrt(self.new_variance + self.reference_variance)


def compute_displacements(
    anchors: Anchors, fitted: Parameters, response_data: ResponseData, fixed_mask: Bools
) -> Displacements:
    counts = compute_observed_curves(fitted, response_data)
    reference = _apply_reference_values(fitted, anchors.parameters)
    displacements = Displacements(
        *(np.full(fixed_mask.shape, np.nan) for _ in fields(Displacements))
    )
    displacements.gap[:] = compute_rmsd(reference, NodeCurves.from_counts(reference, counts))
    for nodes, values in reference.iter_sets():
        node_index = nodes.trait, nodes.items
        family = nodes.family
        displacements.shift[node_index], information = _estimate_shift(
            nodes, values, counts.traits[nodes.trait], response_data
        )
        # By the delta method: how far an error in each earlier value moves the shift.
        covariance, displacements.reference_examinee_counts[node_index] = (
            anchors.compute_covariance(nodes, values)
        )
        cross_information = information[:, family.intercepts].sum(axis=1)
        shift_information = cross_information[:, family.intercepts].sum(axis=1) + 1e-12
        squared_slope = values[:, SLOPE] ** 2 + 1e-12  # from logits to difficulty
        displacements.new_variance[node_index] = 1 / (shift_information * squared_slope)
        in_logits = _compute_quadratic_form(covariance, cross_information) / shift_information**2
        displacements.reference_variance[node_index] = in_logits / squared_slope
        displacements.new_slope_precision[node_index] = (
            information[:, SLOPE, SLOPE] - cross_information[:, SLOPE] ** 2 / shift_information
        )
        displacements.reference_slope_variance[node_index] = covariance[:, SLOPE, SLOPE]
    for shifts, is_fixed in zip(displacements.shift, fixed_mask, strict=True):
        shifts -= np.median(shifts[is_fixed]) if is_fixed.any() else np.nan
    for nodes, values in reference.iter_sets():
        node_index = nodes.trait, nodes.items
        trait = counts.traits[nodes.trait]
        shifted = _shift_intercepts(
            nodes, values, values[:, SLOPE] * np.nan_to_num(displacements.shift[node_index])
        )
        before = compute_mean_credit(nodes.family, values, trait.theta)
        change = compute_mean_credit(nodes.family, shifted, trait.theta) - before
        trials = trait.trials[nodes.items]
        displacements.size[node_index] = np.sqrt(
            safe_divide((trials * change**2).sum(axis=1), trials.sum(axis=1))
        )
    for field_values in vars(displacements).values():
        field_values[~anchors.parameters.active_mask] = np.nan
    return displacements


def _compute_quadratic_form(matrices: Floats, vectors: Floats) -> Floats:
    """Compute vᵀ·M·v for each item."""
    return np.asarray(np.einsum("ij,ijk,ik->i", vectors, matrices, vectors))


def _apply_reference_values(fitted: Parameters, anchors: Parameters) -> Parameters:
    values = fitted.values.copy()
    reference = anchors.to_nodes()
    for nodes in fitted.layout.sets:
        for node_values, item in zip(nodes.get_view(values), nodes.items.tolist(), strict=True):
            if (nodes.trait, item) in reference:
                _, node_values[:] = reference[nodes.trait, item]
    return replace(fitted, values=values)


def _shift_intercepts(nodes: NodeSet, values: Floats, logits: Floats) -> Floats:
    """Return `values` with the intercepts lowered by `logits`."""
    shifted = values.copy()
    shifted[:, nodes.family.intercepts] -= logits[:, None]
    return shifted


def _estimate_shift(
    nodes: NodeSet, values: Floats, counts: TraitCounts, response_data: ResponseData
) -> tuple[Floats, Floats]:
    """Estimate the change in difficulty that best fits `counts`, by Fisher scoring. Also return
    the information on the nodes' values before that change."""
    intercepts = nodes.family.intercepts
    logits = np.zeros(len(values))
    for _ in range(10):
        derivatives = NodeDerivatives(nodes, _shift_intercepts(nodes, values, logits), counts)
        gradient = derivatives.compute_gradient(response_data)
        information = derivatives.compute_information()
        shift_information = sum_shift_information(nodes.family, information) + 1e-9
        logits -= (gradient[:, intercepts].sum(axis=1) / shift_information).clip(-1, 1)
    slope = values[:, SLOPE]
    information = NodeDerivatives(nodes, values, counts).compute_information()
    return safe_divide(logits * slope, slope**2, otherwise=0), information
