"""The log-likelihood's gradient and information, from the expected counts (Fisher's identity)."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.estimation.missing_information import MissingInformation
from examlens.psychometrics.likelihood.expectation import ExpectedCounts
from examlens.psychometrics.likelihood.node_derivatives import NodeDerivatives
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.quadrature import compute_population_gradients


@dataclass(frozen=True)
class Derivatives:
    """The log-likelihood and its derivatives, summed over all examinees."""

    log_likelihood: float
    gradient: Floats
    node_informations: list[Floats]  # by set: (items, size, size), of the complete data
    population_informations: Floats  # (populations, parameters, parameters)
    # Both are None where the likelihood has other terms than those of the responses.
    missing_information: MissingInformation | None = None
    counts: ExpectedCounts | None = None

    @classmethod
    def from_counts(
        cls, quadrature: Quadrature, counts: ExpectedCounts, response_data: ResponseData
    ) -> Derivatives:
        parameters = quadrature.parameters
        gradient = np.zeros(len(parameters.to_vector()))
        by_set = [
            NodeDerivatives(nodes, values, counts.traits[nodes.trait])
            for nodes, values in parameters.iter_sets()
        ]
        for derivatives in by_set:
            derivatives.nodes.get_view(gradient)[:] = derivatives.compute_gradient(response_data)
        population_informations = []
        for group, population in enumerate(parameters.populations):
            weights, examinees = quadrature.priors[group], counts.populations[group].ravel()
            scores = compute_population_gradients(population, quadrature.grids, weights)
            scores = scores.reshape(-1, weights.size)
            parameters.get_population_view(gradient)[group] = scores @ examinees
            population_informations.append((scores * weights.ravel()) @ scores.T * examinees.sum())
        return cls(
            counts.log_likelihood,
            gradient,
            [derivatives.compute_information() for derivatives in by_set],
            np.array(population_informations),
            MissingInformation.from_derivatives(parameters.population, counts, by_set),
            counts,
        )
