"""lz, the standardized log-likelihood of a response pattern (Drasgow, Levine and Williams 1985).

At the examinee's own proficiency, let l be the log-odds of the category that they gave on an item.
Then lz = Σ (l − E[l]) / √Σ Var[l], over the administered items. It is far below 0 for a pattern
that is unlikely at its score, such as one with the hard items right and the easy ones wrong.
"""

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.data.interpolation import SCORING_DEGREE
from examlens.psychometrics.diagnostics.expected_outcomes import iter_family_rows
from examlens.psychometrics.families.family import to_probabilities
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.complete_form import CompleteForm
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.likelihood.tabulation import (
    build_trait_interpolator,
)
from examlens.psychometrics.models.definitions import MAX_STEPS, Node
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.trait_tables import Rows

_PROFICIENCY = -1  # the last trait of every model


def compute_person_fit(
    parameters: Parameters, response_data: ResponseData, proficiency: Floats
) -> Floats:
    """Compute lz in double precision, so that it does not depend on the rest of the block."""
    lz, theta = np.full(response_data.shape[1], np.nan), np.nan_to_num(proficiency)
    is_uniform = parameters.model.nodes[_PROFICIENCY].is_always_administered
    parts = response_data.merge_blocks(lambda _: is_uniform)

    def compute_lz(part: Block | CompleteForm) -> Floats:
        deviation, variance = (
            _compute_form_terms(parameters, part, theta[part.examinees])
            if isinstance(part, CompleteForm)
            else _compute_block_terms(parameters, part, theta[part.examinees])
        )
        return np.asarray(deviation / np.sqrt(np.where(variance > 1e-9, variance, np.nan)))

    for part, part_lz in zip(parts, response_data.map_parts(compute_lz, parts), strict=True):
        lz[part.examinees] = part_lz
    return np.where(np.isnan(proficiency), np.nan, lz)


def _compute_block_terms(parameters: Parameters, block: Block, proficiency: Floats) -> Floats:
    """Compute the rows Σ (l − E[l]) and Σ Var[l]."""
    node = parameters.model.nodes[_PROFICIENCY]
    terms = np.zeros((2, len(block.examinees)))
    deviation, variance = terms
    for family, rows, values, theta in iter_family_rows(
        parameters, _PROFICIENCY, block, proficiency
    ):
        log_odds = family.compute_log_odds(values, theta)
        weighted = to_probabilities(log_odds)
        if not (administered := node.is_administered(block.responses[rows])).all():
            log_odds *= administered.view(np.uint8)
        weighted *= log_odds  # each category's log-odds, times its probability
        mean = weighted[0] if family.steps == 1 else weighted.sum(axis=0)
        deviation += _sum_observed(node, block, rows, log_odds)
        deviation -= block.sum_by_examinee(mean, rows)
        variance += block.sum_products(weighted, log_odds, rows)
        variance -= block.sum_products(mean[None], mean[None], rows)
    return terms


def _sum_observed(node: Node, block: Block, rows: Rows, log_odds: Floats) -> Floats:
    """Sum by examinee the `log_odds` of the observed categories."""
    categories = np.arange(1, len(log_odds) + 1, dtype=np.uint8)[:, None, None]
    indicators = (node.to_categories(block.responses[rows]) == categories).view(np.uint8)
    return block.sum_products(log_odds, indicators, rows)


def _compute_form_terms(parameters: Parameters, form: CompleteForm, proficiency: Floats) -> Floats:
    """Compute the same rows. Except for Σ l, they are those of category 0, where l is 0."""
    interpolator = build_trait_interpolator(
        parameters, _PROFICIENCY, form, proficiency, SCORING_DEGREE
    )
    if interpolator is None:
        by_block = zip(form.blocks, form.split_by_block(proficiency), strict=True)
        return np.hstack([_compute_block_terms(parameters, *pair) for pair in by_block])
    knots = interpolator.knots
    at_knots = _compute_block_terms(parameters, form.build_lowest_block(len(knots)), knots)
    terms = np.array([interpolator.interpolate(row) for row in at_knots])
    terms[0] += _sum_form_log_odds(parameters, form, proficiency)
    return terms


def _sum_form_log_odds(parameters: Parameters, form: CompleteForm, proficiency: Floats) -> Floats:
    design = parameters.layout.designs[_PROFICIENCY]
    if len(design.indicator_items):
        sums = np.zeros(len(proficiency))
        for block, block_sums, block_proficiency in zip(
            form.blocks, *map(form.split_by_block, (sums, proficiency)), strict=True
        ):
            for family, rows, values, theta in iter_family_rows(
                parameters, _PROFICIENCY, block, block_proficiency
            ):
                log_odds = family.compute_log_odds(values, theta)
                block_sums[:] += _sum_observed(design.node, block, rows, log_odds)
        return sums
    # Linear log-odds are determined by their values at θ = 0 and θ = 1.
    categories = form.pack_categories(design.node)
    tables = np.zeros((2, design.item_count, MAX_STEPS + 1))
    for nodes, values in parameters.iter_sets(_PROFICIENCY):
        log_odds = nodes.family.compute_log_odds(values, np.array([0.0, 1.0]))
        tables[:, nodes.items, 1 : nodes.family.steps + 1] = log_odds.T
    at_zero, at_one = (
        categories.sum_by_examinee(table[form.items, : categories.category_count])
        for table in tables
    )
    return np.asarray(at_zero + (at_one - at_zero) * proficiency)
