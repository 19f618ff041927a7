"""What blanks cost under a penalty, and whether groups differ in how many they leave.

The data do not identify the answer that a blank withholds, so its probability of success is
bounded, not estimated. Everything is computed from counts by stratum of the formula score.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from examlens.psychometrics.classical.descriptive import index_levels
from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.models.definitions import BLANK, CORRECT, OUTCOMES, WRONG

SIGNIFICANCE_LEVEL = 0.05
_MAX_STRATA, _MIN_MEAN_STRATUM_SIZE = 100, 30
_MIN_RELIABILITY = 0.05  # keeps the bias bound finite
_PREDICTION_QUANTILE = float(ndtri(0.99))
_MIN_EXAMINEES_FOR_REGRESSION = 50
_CACHED_EXAMINEES = 8192


def assign_strata(scores: Floats) -> Integers:
    """Return each examinee's stratum: quantiles of `scores`, with equal scores kept together."""
    stratum_count = min(max(len(scores) // _MIN_MEAN_STRATUM_SIZE, 1), _MAX_STRATA)
    levels, counts = index_levels(scores)
    quantiles = np.arange(1, stratum_count) * len(scores) // stratum_count
    edges = np.unique(np.searchsorted(counts.cumsum(), quantiles, side="right"))
    return np.searchsorted(edges, np.arange(len(counts)), side="right").take(levels)


@dataclass(frozen=True)
class SuccessBounds:
    """Bounds on the probability that a blank would have been correct, as (items, strata)."""

    low: Floats
    high: Floats
    blank_counts: Floats

    @classmethod
    def from_outcomes(cls, outcomes: CodeMatrix, strata: Integers, chance: Floats) -> SuccessBounds:
        """`low` is each item's `chance`. `high` is the proportion correct among those in the
        stratum who answered the item, or else among all who answered it, or else 1."""
        counts = outcomes.count_by_group(len(OUTCOMES), strata, int(strata.max()) + 1)
        correct, answered = counts[:, CORRECT], counts[:, CORRECT] + counts[:, WRONG]
        overall = safe_divide(correct.sum(axis=1), answered.sum(axis=1), 1)
        high = np.where(answered > 0, safe_divide(correct, answered), overall[:, None])
        low = np.broadcast_to(chance[:, None], high.shape)
        return cls(low, np.maximum(high, low), counts[:, BLANK])

    def sum_over_blanks(self, if_correct: Floats, if_wrong: Floats) -> Floats:
        """Return the low and high expected sum over all blanks, given a value for each item."""
        spread = (if_correct - if_wrong)[:, None]
        return np.sort(
            [
                (self.blank_counts * (if_wrong[:, None] + probability * spread)).sum()
                for probability in (self.low, self.high)
            ]
        )


def sum_blanks_by_examinee(outcomes: CodeMatrix, strata: Integers, table: Floats) -> Floats:
    """Sum `table`, of shape (items, strata), over each examinee's blanks."""
    if isinstance(outcomes, DenseCodeMatrix):
        sums = np.zeros(outcomes.shape[1])
        for codes, row in zip(outcomes.codes, table, strict=True):
            examinees = np.flatnonzero(codes == BLANK)
            sums[examinees] += row[strata[examinees]]
        return sums
    cells = outcomes.to_sparse().tocoo()
    items, examinees = (indices[cells.data == BLANK] for indices in cells.coords)
    return np.bincount(examinees, table[items, strata[examinees]], outcomes.shape[1]).astype(float)


def compute_prediction_margin(variance_sum: float, replicate_count: int) -> float:
    """Return the margin of a one-sided 99% prediction limit for a sum over examinees.

    `variance_sum` adds up each examinee's variance over `replicate_count` simulations, without
    Bessel's correction. The margin includes the simulation's own error, so two replicates suffice.
    """
    correction = (replicate_count + 1) / max(replicate_count - 1, 1)
    return _PREDICTION_QUANTILE * math.sqrt(variance_sum * correction)


def compute_count_limits(successes: Floats | Integers, replicate_count: int) -> tuple[int, int]:
    """Return prediction limits for the number of examinees who have an outcome.

    `successes` has the number of replicates in which each had it. One replicate is taken as exact.
    """
    probability, mean = successes / replicate_count, successes.sum() / replicate_count
    margin = compute_prediction_margin(probability @ (1 - probability), replicate_count)
    return max(math.floor(mean - margin), 0), min(math.ceil(mean + margin), len(successes))


class BlankGap(NamedTuple):
    """A focal group's blank rate minus the reference group's, at equal score. NaN if unknown."""

    gap: float
    se: float
    p_value: float
    max_bias: float

    def is_flagged(self, comparison_count: int) -> bool:
        """Test whether the gap exceeds `max_bias` significantly, with Bonferroni's correction."""
        critical_value = ndtri(1 - SIGNIFICANCE_LEVEL / 2 / comparison_count)
        return bool(abs(self.gap) - self.max_bias > critical_value * self.se)


def compute_blank_gap(
    blank_rates: Floats, strata: Integers, is_focal: Integers, corrected_halves: Floats
) -> BlankGap:
    """Compare two groups within `strata` of the score, with Mantel–Haenszel weights.

    `is_focal` is 1 or 0 for each examinee. `corrected_halves`, of shape (2, examinees), has the
    scores on alternate items under the penalty that makes a blind guess worth a blank.

    `max_bias` is the sum of two effects of a difference in knowledge. First, the corrected score is
    a fallible match: groups whose means differ by Δ still differ by (1 − ρ)Δ in true score at equal
    observed score (Kelley), where ρ is the reliability, and a point of true score moves the blank
    rate by up to slope / ρ. Second, any other penalty makes the score itself depend on caution,
    which shows as the change in the gap when matching on the corrected score instead.
    """
    corrected = corrected_halves.sum(axis=0)
    weights = _compute_contrast_weights(is_focal, strata)
    corrected_weights = _compute_contrast_weights(is_focal, assign_strata(corrected.round(9)))
    if not (weights.any() and corrected_weights.any()):  # no stratum has both groups
        return BlankGap(np.nan, np.nan, np.nan, np.nan)
    gap, sizes = float(weights @ blank_rates), np.bincount(strata)
    # The residuals are those of the null hypothesis, so a very small group cannot shrink them.
    variances = _center(blank_rates, strata) ** 2 * safe_divide(sizes, sizes - 1, 0)[strata]
    se = float(np.sqrt(weights**2 @ variances))

    first, second = (_center(half, is_focal) for half in corrected_halves)
    squares = (first + second) @ (first + second)
    slope = safe_divide((first + second) @ blank_rates, squares, 0)
    reliability = np.clip(safe_divide(4 * first @ second, squares, 0), _MIN_RELIABILITY, 1)  # Rulon
    mean_difference = corrected[is_focal == 1].mean() - corrected[is_focal == 0].mean()
    unmatched_points = abs(mean_difference) * (1 - reliability) / reliability
    unmatched_points += abs(corrected_weights @ corrected)  # what remains within the strata
    max_bias = abs(slope) * unmatched_points + abs(gap - corrected_weights @ blank_rates)
    return BlankGap(gap, se, float(2 * ndtr(-safe_divide(abs(gap), se, 0))), float(max_bias))


def _center(values: Floats | Integers, groups: Integers) -> Floats:
    return values - safe_divide(np.bincount(groups, values), np.bincount(groups), 0)[groups]


def _compute_contrast_weights(is_focal: Integers, strata: Integers) -> Floats:
    """Return the weights whose product with a variable is its mean difference within strata."""
    centered = _center(is_focal, strata)
    return safe_divide(centered, centered @ centered, 0)


class ScoreSpread(NamedTuple):
    residual_sd: float
    explained_proportion: float
    slope: float


def _compute_cross_products(x: Floats, z: Floats, y: Floats) -> Floats:
    squares = x * x
    terms = np.array([np.ones_like(x), x, squares, squares * x, z, z * z, x * z, y])
    return np.asarray(terms @ terms.T)


def explain_score_spread(
    scores: Floats, proficiency: Floats, propensity: Floats
) -> ScoreSpread | None:
    """Regress `scores` on a cubic in `proficiency`, and measure what `propensity` adds.

    `explained_proportion` is the adjusted partial R² of propensity, its square and its product with
    proficiency. `slope` is in points per standard deviation of propensity.
    """
    examinee_count = len(scores)
    if examinee_count < _MIN_EXAMINEES_FOR_REGRESSION or not (
        np.ptp(proficiency) and np.ptp(propensity)
    ):
        return None
    x, z = ((trait - trait.mean()) / trait.std() for trait in (proficiency, propensity))
    centered = scores - scores.mean()
    part_count = examinee_count // _CACHED_EXAMINEES + 1
    parts = (np.array_split(column, part_count) for column in (x, z, centered))
    products = np.sum(list(map(_compute_cross_products, *parts, strict=True)), axis=0)
    gram, moments, total = products[:-1, :-1], products[-1, :-1], products[-1, -1]

    def fit_first_terms(term_count: int) -> tuple[Floats, float]:
        terms = slice(term_count)
        coefficients = np.linalg.lstsq(gram[terms, terms], moments[terms])[0]
        residual_sum = max(total - coefficients @ moments[terms], 0)
        return coefficients, residual_sum / (examinee_count - term_count)

    (_, before), (linear, _), (_, after) = map(fit_first_terms, (4, 5, 7))
    explained = max(1 - float(safe_divide(after, before, 1)), 0)
    return ScoreSpread(float(np.sqrt(before)), explained, float(linear[-1]))
