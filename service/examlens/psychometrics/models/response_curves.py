"""Response probabilities and information as functions of a trait."""

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.psychometrics.models.parameters import Parameters

_OTHER_TRAIT, _OTHER_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
OTHER_TRAIT_WEIGHTS = _OTHER_WEIGHTS / _OTHER_WEIGHTS.sum()


def compute_response_probabilities(parameters: Parameters, traits: Floats) -> Floats:
    """Compute (responses, items, points) of probabilities at `traits`, (traits, points).

    Without a propensity node nothing is blank, and without a proficiency node nothing is correct.
    """
    steps = max((nodes.family.steps for nodes in parameters.layout.sets), default=1)
    probabilities = np.zeros(
        (CORRECT + steps, parameters.layout.item_count, traits.shape[1]), traits.dtype
    )
    for nodes, values in parameters.iter_sets(-1):
        probabilities[CORRECT : CORRECT + nodes.family.steps, nodes.items] = (
            nodes.family.compute_probabilities(values, traits[-1])
        )
    probabilities[WRONG] = np.maximum(1 - probabilities[CORRECT:].sum(axis=0), 0)
    if len(traits) == 1:
        return probabilities
    # The responses that a propensity node may turn into a blank.
    omittable = slice(WRONG, parameters.model.nodes[0].highest + 1)
    for nodes, values in parameters.iter_sets(0):
        omit_probability = 1 - nodes.family.compute_probabilities(values, traits[0])
        blanks = probabilities[omittable, nodes.items] * omit_probability
        probabilities[omittable, nodes.items] -= blanks
        probabilities[BLANK, nodes.items] = blanks.sum(axis=0)
    return probabilities


def compute_probabilities_along_trait(parameters: Parameters, trait: int, theta: Floats) -> Floats:
    """Compute (responses, items, points, others) at each `theta` and quadrature point of the
    other trait, whose weights are `OTHER_TRAIT_WEIGHTS`. With one trait, `others` is 1."""
    population = parameters.population
    if len(population.mean) == 1:
        return compute_response_probabilities(parameters, theta[None])[..., None]
    z = (theta - population.mean[trait]) / population.sd[trait]
    rho = population.correlation
    others = (rho * z[:, None] + np.sqrt(1 - rho**2) * _OTHER_TRAIT).ravel()
    traits = population.mean[:, None] + population.sd[:, None] * others
    traits[trait] = theta.repeat(len(_OTHER_TRAIT))
    probabilities = compute_response_probabilities(parameters, traits)
    return probabilities.reshape(*probabilities.shape[:2], len(theta), -1)


def compute_response_curves(parameters: Parameters, trait: int, theta: Floats) -> Floats:
    """Compute (responses, items, points) along `trait`, averaged over the other trait."""
    return integrate_other_trait(compute_probabilities_along_trait(parameters, trait, theta))


def integrate_other_trait(probabilities: Floats) -> Floats:
    """Integrate out the last axis, which holds the quadrature points of the other trait."""
    return (
        probabilities @ OTHER_TRAIT_WEIGHTS
        if probabilities.shape[-1] > 1
        else probabilities[..., 0]
    )


def compute_test_information(parameters: Parameters, trait: int, theta: Floats) -> Floats:
    """Compute the test information on `trait`, for an examinee who is presented every item."""
    information: Floats = compute_item_information(parameters, trait, theta).sum(axis=0)
    return information


def compute_item_information(parameters: Parameters, trait: int, theta: Floats) -> Floats:
    """Compute the (items, points) information on `trait`.

    A conditional node is weighted by the probability that it is administered.
    """
    node = parameters.model.nodes[trait]
    administered: Floats = np.ones((parameters.layout.item_count, 1))
    if not node.is_always_administered:
        administered = compute_response_curves(parameters, trait, theta)[
            node.lowest : node.highest + 1
        ].sum(axis=0)
    information = np.zeros((parameters.layout.item_count, len(theta)))
    for nodes, values in parameters.iter_sets(trait):
        information[nodes.items] = (
            nodes.family.compute_information(values, theta) * administered[nodes.items]
        )
    return information
