"""The derivatives of the complete-data log-likelihood by the values of one set of nodes."""

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.expectation import TraitCounts
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.layout import NodeSet


class NodeDerivatives:
    def __init__(self, nodes: NodeSet, values: Floats, counts: TraitCounts) -> None:
        self.nodes, self.values, self.counts = nodes, values, counts
        self.trials = counts.trials[nodes.items]
        self.probabilities = nodes.family.compute_probabilities(values, counts.theta)
        self.odds_derivatives = nodes.family.compute_derivatives(values, counts.theta)

    def compute_gradient(self, response_data: ResponseData) -> Floats:
        """Compute the gradient, (items, size).

        As in any logit model, it is Σ (observed − expected count) × the derivative of that
        category's log-odds. For a linear node, the observed part needs only two kinds of sum.
        """
        nodes, family, counts = self.nodes, self.nodes.family, self.counts
        residuals = -self.trials * self.probabilities
        if not family.is_linear:
            residuals += counts.get_category_counts(nodes)
        gradient: Floats = (self.odds_derivatives @ residuals[..., None]).sum(axis=0)[..., 0]
        if family.is_linear:
            observed = response_data.count_set_categories(counts.design.node, nodes)[:, 1:]
            gradient[:, SLOPE] += counts.slope_sums[nodes.items]
            # The examinees who reached each step.
            gradient[:, family.intercepts] += observed @ np.tri(family.steps)
        return gradient

    def compute_information(self) -> Floats:
        """Compute the Fisher information, (items, size, size)."""
        return compute_fisher_information(self.probabilities, self.odds_derivatives, self.trials)


def compute_fisher_information(
    probabilities: Floats, derivatives: Floats, trials: Floats
) -> Floats:
    """Compute the covariance over categories of the log-odds' `derivatives`, times `trials`."""
    if len(probabilities) == 1:
        weighted = derivatives[0] * (trials * probabilities[0] * (1 - probabilities[0]))[:, None]
        return np.asarray(weighted @ derivatives[0].transpose(0, 2, 1))
    weighted = derivatives * probabilities[:, :, None]
    mean = weighted.sum(axis=0)
    squares = ((weighted * trials[:, None]) @ derivatives.transpose(0, 1, 3, 2)).sum(axis=0)
    information: Floats = squares - (mean * trials[:, None]) @ mean.transpose(0, 2, 1)
    return information
