"""Agreement between the ratings of a script. It needs no model, and no list of rating pairs."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.raters.ratings import Ratings

ADJACENT_DIFFERENCE = 1.0  # in points of the rating scale
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Agreement:
    """By rater or by item. A rating's comparisons with the rest of its script weigh 1 in total."""

    rating_counts: Floats  # of the ratings whose script has another
    exact: Floats
    adjacent: Floats  # includes exact agreement


@dataclass(frozen=True)
class Reliability:
    """By item, from the scripts with several ratings."""

    script_counts: Integers
    weighted_kappa: Floats  # with quadratic weights, and both orders of each pair
    intraclass_correlation: Floats  # ICC(1) of Shrout and Fleiss (1979), for unequal sizes


def count_in_range(ratings: Ratings, below: Floats | float, above: Floats | float) -> Integers:
    """For each rating, count its script's scores from score − `below` to score + `above`."""
    levels, ranks = np.unique(ratings.values, return_inverse=True)
    offsets = ratings.script_indices.astype(np.int64) * len(levels)
    keys = np.sort(offsets + ranks)
    lower = offsets + levels.searchsorted(ratings.values - below - _TOLERANCE)
    upper = offsets + levels.searchsorted(ratings.values + above + _TOLERANCE)
    return np.asarray(keys.searchsorted(upper) - keys.searchsorted(lower))


def compute_agreements(ratings: Ratings, item_count: int) -> tuple[Agreement, Agreement]:
    """Return the agreement by rater and by item. Every rating must have a rater."""
    other_counts = ratings.script_sizes[ratings.script_indices] - 1
    exact, adjacent = (
        safe_divide(count_in_range(ratings, difference, difference) - 1, other_counts, otherwise=0)
        for difference in (0.0, ADJACENT_DIFFERENCE)
    )

    def aggregate(indices: Integers, size: int) -> Agreement:
        counts = np.bincount(indices, other_counts > 0, size).astype(float)
        sums = np.bincount(indices, exact, size), np.bincount(indices, adjacent, size)
        return Agreement(counts, safe_divide(sums[0], counts), safe_divide(sums[1], counts))

    return aggregate(ratings.raters, ratings.rater_count), aggregate(ratings.items, item_count)


def compute_reliability(ratings: Ratings, item_count: int) -> Reliability:
    ratings = ratings.select(ratings.script_sizes[ratings.script_indices] > 1)
    sizes, script_items = ratings.script_sizes, ratings.script_items

    def sum_by_item(values: Floats | Integers) -> Floats:
        return np.bincount(script_items, values, item_count).astype(float)

    script_counts, rating_counts = (
        np.bincount(script_items, minlength=item_count),
        sum_by_item(sizes),
    )
    means = ratings.average_by_script(ratings.values)
    script_squares = ratings.sum_by_script((ratings.values - means[ratings.script_indices]) ** 2)
    item_means = safe_divide(sum_by_item(sizes * means), rating_counts)
    between = sum_by_item(sizes * (means - item_means[script_items]) ** 2)
    within = sum_by_item(script_squares)
    # The mean of (x − y)² over a script's pairs is twice its sample variance.
    disagreement = sum_by_item(sizes * script_squares / (sizes - 1))
    mean_between = safe_divide(between, script_counts - 1)
    mean_within = safe_divide(within, rating_counts - script_counts)
    effective_size = safe_divide(
        rating_counts - safe_divide(sum_by_item(sizes**2), rating_counts), script_counts - 1
    )
    return Reliability(
        script_counts,
        weighted_kappa=1 - safe_divide(disagreement, between + within),
        intraclass_correlation=safe_divide(
            mean_between - mean_within, mean_between + (effective_size - 1) * mean_within
        ),
    )


def find_discrepant_scripts(ratings: Ratings, max_differences: Floats) -> Floats:
    """Return each script's range of scores, or 0 if most lie within `max_differences` (items,).

    Two ratings must both agree. A third resolves their discrepancy if it agrees with either.
    """
    if not len(ratings):
        return np.zeros(0)
    starts, counts = (
        ratings.script_starts,
        count_in_range(ratings, 0, max_differences[ratings.items]),
    )
    has_majority = 2 * np.maximum.reduceat(counts, starts) > ratings.script_sizes
    ranges = np.maximum.reduceat(ratings.values, starts) - np.minimum.reduceat(
        ratings.values, starts
    )
    return np.asarray(np.where(has_majority, 0.0, ranges))
