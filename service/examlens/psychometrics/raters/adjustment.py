"""Ratings adjusted for severity, on the item's own scale."""

from collections.abc import Iterator

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.raters.model import (
    PROFICIENCY,
    compute_category_probabilities,
    iter_cell_batches,
)

_BISECTIONS, _DECIMALS = 40, 10
_Z = np.linspace(-6, 6, 121)
_DENSITY = np.exp(-(_Z**2) / 2) / np.exp(-(_Z**2) / 2).sum()


def compute_adjusted_credits(
    parameters: Parameters,
    script_sd: float,
    item_index: int,
    severities: Floats,
    category_credits: Floats,
) -> Floats:
    """(severities, categories): the credit that a rater of severity 0 gives the same scripts.

    Each category gains the expected difference between the two raters' credits, given that
    category. The result is clipped to the scale, and one offset per rater compensates for the
    clipping. So every rater has the same expected adjusted credit over the population.
    """
    population = parameters.population
    sd = np.hypot(population.sd[PROFICIENCY], script_sd)
    quality = population.mean[PROFICIENCY] + sd * _Z

    def iter_probabilities(rater_severities: Floats) -> Iterator[Floats]:
        items = np.full(len(rater_severities), item_index)
        for batch in iter_cell_batches(parameters, items, rater_severities):
            yield compute_category_probabilities(batch.nodes.family, batch.values, quality)

    reference = np.tensordot(category_credits, next(iter_probabilities(np.zeros(1))), 1)[0]
    tables = []
    for probabilities in iter_probabilities(severities):
        joint = probabilities * _DENSITY
        differences = reference - np.tensordot(category_credits, probabilities, 1)
        proportions = joint.sum(axis=2).T
        credits = category_credits + np.vecdot(joint, differences).T / proportions
        credits = np.maximum.accumulate(credits, axis=1)
        bounds = category_credits[0], category_credits[-1]
        tables.append(_clip_to_mean(credits, proportions, float(reference @ _DENSITY), *bounds))
    return np.vstack(tables)


def _clip_to_mean(
    credits: Floats, proportions: Floats, mean: float, lowest: float, highest: float
) -> Floats:
    """Bisect for the offset of each row that gives its clipped `credits` this `mean`."""
    offsets = np.zeros((len(credits), 1))
    for step in 0.5 ** np.arange(_BISECTIONS):
        means = np.vecdot((credits + offsets).clip(lowest, highest), proportions)
        offsets += step * np.sign(mean - means)[:, None]
    return np.asarray((credits + offsets).round(_DECIMALS).clip(lowest, highest))


def interpolate_credits(
    credits: Floats, rows: Integers, category_credits: Floats, adjusted: Floats
) -> Floats:
    """Adjust each of `credits` by its row of `adjusted`, linearly between the categories' credits.

    Outside them, the adjustment falls to 0 at a credit of 0 or 1. A negative credit is unchanged.
    """
    knots = np.concatenate([[0.0], category_credits, [1.0]])
    table = np.hstack([np.zeros((len(adjusted), 1)), adjusted, np.ones((len(adjusted), 1))])
    is_distinct = np.ones(len(knots), dtype=bool)
    is_distinct[[0, -1]] = category_credits[0] > 0, category_credits[-1] < 1
    knots, table = knots[is_distinct], table[:, is_distinct]
    positions = np.interp(credits, knots, np.arange(len(knots)))
    lower = np.minimum(positions.astype(np.intp), len(knots) - 2)
    fractions = positions - lower
    interpolated = (1 - fractions) * table[rows, lower] + fractions * table[rows, lower + 1]
    return np.where(credits < 0, credits, interpolated)
