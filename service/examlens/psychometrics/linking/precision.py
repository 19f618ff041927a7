"""The Fisher information on each node's parameters, with the traits taken as known."""

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.likelihood.node_derivatives import compute_fisher_information
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.layout import NodeSet
from examlens.psychometrics.models.parameters import Parameters, Population

_Z = np.linspace(-4, 4, 33)
_WEIGHTS = np.exp(-(_Z**2) / 2) / np.exp(-(_Z**2) / 2).sum()


def compute_unit_information(nodes: NodeSet, values: Floats, population: Population) -> Floats:
    """Compute the expected information in one response from `population`: (items, size, size)."""
    family = nodes.family
    theta = population.mean[nodes.trait] + population.sd[nodes.trait] * _Z
    trials = np.tile(_WEIGHTS, (len(values), 1))
    return compute_fisher_information(
        family.compute_probabilities(values, theta),
        family.compute_derivatives(values, theta),
        trials,
    )


def count_node_responses(
    parameters: Parameters, nodes: NodeSet, response_data: ResponseData
) -> Integers:
    """Count the responses from which each node was estimated: (items,)."""
    counts = response_data.count_set_categories(parameters.model.nodes[nodes.trait], nodes).sum(
        axis=1
    )
    return np.maximum(np.rint(counts), 1).astype(np.intp)


def compute_node_information(
    parameters: Parameters, nodes: NodeSet, response_data: ResponseData
) -> Floats:
    """Compute the expected information in all of `response_data`: (items, size, size)."""
    values = nodes.get_view(parameters.values)
    unit_information = compute_unit_information(nodes, values, parameters.population)
    response_counts = count_node_responses(parameters, nodes, response_data)
    return np.asarray(unit_information * response_counts[:, None, None])


def sum_shift_information(family: Family, information: Floats) -> Floats:
    """Sum the information on a shift of all of a node's intercepts: (items,)."""
    return np.asarray(information[:, family.intercepts, family.intercepts].sum(axis=(1, 2)))
