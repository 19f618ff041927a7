"""The outcome counts that a model expects at the examinees' trait scores."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.data.contingency import sum_by_index
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.complete_form import CompleteForm
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.likelihood.tabulation import build_trait_interpolator
from examlens.psychometrics.models.definitions import WRONG
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.trait_tables import Rows

_DEGREE = 2  # its errors, at most 2e-5, change sign within each interval, and so cancel in a sum


def compute_expected_outcomes(
    parameters: Parameters, response_data: ResponseData, means: list[Floats], observed: Integers
) -> Floats:
    """Compute the expected outcome counts, (3, items), from each block's posterior `means`.

    An inactive node's expected success rate is its observed one.
    """
    fallback, block_means = _compute_success_rates(parameters, observed), iter(means)
    arguments = [
        (part, list(islice(block_means, len(part.blocks) if isinstance(part, CompleteForm) else 1)))
        for part in response_data.merge_blocks(lambda _: True)
    ]

    def sum_part(argument: tuple[Block | CompleteForm, list[Floats]]) -> Floats:
        part, part_means = argument
        if isinstance(part, CompleteForm):
            return _sum_form_probabilities(parameters, part, np.hstack(part_means), fallback)
        return _sum_block_probabilities(parameters, part, part_means[0], fallback)

    nodes, presented = parameters.model.nodes, response_data.presented_counts
    sums: Floats = np.zeros((2 * len(nodes) - 1, len(presented)))
    sums = sum(response_data.map_parts(sum_part, arguments), sums)
    if len(nodes) == 1:
        return np.array([np.zeros(len(presented)), presented - sums[0], sums[0]])
    answered, correct, both = sums
    if nodes[-1].lowest == WRONG:  # proficiency acts only on what was answered
        return np.array([presented - answered, answered - both, both])
    return np.array([presented - answered - correct + both, answered - both, correct])


def _sum_block_probabilities(
    parameters: Parameters, block: Block, theta: Floats, fallback: list[Floats]
) -> Floats:
    """Sum by item each trait's success probability and, with two traits, their product."""
    terms = [
        compute_top_probabilities(parameters, trait, block, theta[trait], fallback[trait])
        for trait in range(len(theta))
    ]
    if len(terms) == 2:
        terms.append(terms[0] * terms[1])
    if not (is_presented := block.responses != 0).all():
        terms = [values * is_presented for values in terms]
    item_count = parameters.layout.item_count
    return np.array(
        [
            sum_by_index(block.row_items, values.sum(axis=1, dtype=float), item_count)
            for values in terms
        ]
    )


def _sum_form_probabilities(
    parameters: Parameters, form: CompleteForm, theta: Floats, fallback: list[Floats]
) -> Floats:
    """Compute the same sums from a table of each trait's curves."""
    sums = np.zeros((2 * len(theta) - 1, parameters.layout.item_count))
    interpolators = [
        interpolator
        for trait, scores in enumerate(theta)
        if (interpolator := build_trait_interpolator(parameters, trait, form, scores, _DEGREE))
    ]
    if len(interpolators) < len(theta):
        for block, block_theta in zip(form.blocks, form.split_by_block(theta), strict=True):
            sums += _sum_block_probabilities(parameters, block, block_theta, fallback)
        return sums
    curves = [
        compute_top_probabilities(
            parameters, trait, form.build_lowest_block(len(knots)), knots, fallback[trait]
        )
        for trait, knots in enumerate(interpolator.knots for interpolator in interpolators)
    ]
    if len(theta) == 1:
        sums[0, form.items] = curves[0] @ interpolators[0].compute_knot_weights(None)
        return sums
    weights = interpolators[0].compute_joint_knot_weights(interpolators[1])
    by_second_knot = curves[0] @ weights
    sums[:, form.items] = [
        by_second_knot.sum(axis=1),
        curves[1] @ weights.sum(axis=0),
        np.vecdot(by_second_knot, curves[1]),
    ]
    return sums


def _compute_success_rates(parameters: Parameters, observed: Integers) -> list[Floats]:
    """Compute, by trait, the success rate on each item's node where it was administered."""
    blank, wrong, correct = observed
    presented = blank + wrong + correct
    if parameters.model.nodes[-1].lowest == WRONG:
        propensity = safe_divide(wrong + correct, presented, otherwise=1)
        proficiency = safe_divide(correct, wrong + correct, otherwise=0)
    else:
        propensity = safe_divide(wrong, blank + wrong, otherwise=1)
        proficiency = safe_divide(correct, presented, otherwise=0)
    return [propensity, proficiency] if len(parameters.model.nodes) == 2 else [proficiency]


def compute_top_probabilities(
    parameters: Parameters, trait: int, block: Block, theta: Floats, fallback: Floats
) -> Floats:
    """Compute the probability of each node's highest category, shaped like `block.responses`."""
    probabilities = np.empty(block.responses.shape, dtype=np.float32)
    probabilities[:] = fallback[block.row_items, None]
    for family, rows, values, row_theta in iter_family_rows(
        parameters, trait, block, theta.astype(np.float32)
    ):
        probabilities[rows] = family.compute_probabilities(values, row_theta)[-1]
    return probabilities


def iter_family_rows(
    parameters: Parameters, trait: int, block: Block, theta: Floats
) -> Iterator[tuple[Family, Rows, Floats, Floats]]:
    """Yield rows of `block.responses`, with their items' values and their examinees' traits."""
    for nodes, values in parameters.iter_sets(trait):
        rows, node_indices = block.select_rows(nodes)
        yield nodes.family, rows, values[node_indices], block.broadcast(theta, rows)
