"""An approximation of the information that is lost because the traits are not observed.

EM uses the complete-data information, so its steps are too short by the proportion that is missing.
That part is the posterior variance of the complete-data gradient (Louis 1982). To first order, it
is the trait's posterior variance times the squared derivative of the gradient by the trait.
Parameter expansion covers the part that all nodes share; this module covers each node's own part,
and the correlation's. It only lengthens steps, so its error does not change the estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import SLOPE, compute_category_variance
from examlens.psychometrics.likelihood.expectation import ExpectedCounts
from examlens.psychometrics.likelihood.node_derivatives import (
    NodeDerivatives,
    compute_fisher_information,
)
from examlens.psychometrics.models.parameters import Population

MAX_CORRELATION_INFLATION = 10  # the normal approximation overstates it near a correlation of 1


@dataclass(frozen=True)
class MissingInformation:
    nodes: list[Floats]  # by set: (items, size, size)
    correlation_inflation: float  # the variance of Fisher's z, over that with observed traits

    @classmethod
    def from_derivatives(
        cls, population: Population, counts: ExpectedCounts, by_set: Sequence[NodeDerivatives]
    ) -> MissingInformation:
        """`population` is the reference group's, and stands for all groups."""
        logit_informations = [_compute_logit_information(derivatives) for derivatives in by_set]
        totals = [np.zeros(len(trait.theta)) for trait in counts.traits]
        for derivatives, information in zip(by_set, logit_informations, strict=True):
            totals[derivatives.nodes.trait] += derivatives.values[:, SLOPE] ** 2 @ information
        joint = counts.populations.sum(axis=0)
        signal_to_noise = [total.sum() / joint.sum() for total in totals] * population.sd**2
        reliabilities = np.maximum(signal_to_noise / (1 + signal_to_noise), 1e-6)
        squared_correlation = population.correlation**2
        # The other trait's responses narrow a trait's prior.
        prior_variances = population.sd**2 * (1 - squared_correlation * reliabilities[::-1])
        marginals = [joint] if joint.ndim == 1 else [joint.sum(axis=1), joint.sum(axis=0)]
        variances = [
            1 / (np.maximum(total, 0) / np.maximum(marginal, 1e-30) + 1 / prior_variance)
            for total, marginal, prior_variance in zip(
                totals, marginals, prior_variances, strict=True
            )
        ]
        # The estimate of a correlation that errors attenuate by the square root of this factor.
        attenuation = reliabilities.prod()
        inflation = ((1 - squared_correlation * attenuation) / (1 - squared_correlation)) ** 2
        return cls(
            [
                _compute_node_terms(derivatives, information, variances[derivatives.nodes.trait])
                for derivatives, information in zip(by_set, logit_informations, strict=True)
            ],
            min(float(inflation / attenuation), MAX_CORRELATION_INFLATION),
        )

    def inflate_node_covariance(self, set_index: int, covariance: Floats, scale: float) -> Floats:
        """Approximate the inverse of the observed information by a positive definite series.

        `covariance` is the inverse of the complete-data information times `scale`.
        """
        proportion = covariance @ self.nodes[set_index] * scale
        first_order = proportion @ covariance
        return np.asarray(covariance + first_order + proportion @ first_order / 2)


def _compute_logit_information(derivatives: NodeDerivatives) -> Floats:
    """Compute the information on a·θ from all trials at each point: (items, points)."""
    family = derivatives.nodes.family
    by_logit = derivatives.odds_derivatives[:, :, family.intercepts].sum(axis=2)
    return derivatives.trials * compute_category_variance(by_logit, derivatives.probabilities)


def _compute_node_terms(
    derivatives: NodeDerivatives, logit_information: Floats, posterior_variances: Floats
) -> Floats:
    family, theta = derivatives.nodes.family, derivatives.counts.theta
    if family.is_linear:  # only the slope's derivative varies with the trait
        terms = np.zeros((len(logit_information), family.size, family.size))
        terms[:, SLOPE, SLOPE] = logit_information @ posterior_variances
        return terms
    by_values = derivatives.odds_derivatives
    return compute_fisher_information(
        derivatives.probabilities[..., 1:-1],
        by_values[..., 2:] - by_values[..., :-2],  # central differences
        (derivatives.trials * posterior_variances)[:, 1:-1] / (theta[2] - theta[0]) ** 2,
    )
