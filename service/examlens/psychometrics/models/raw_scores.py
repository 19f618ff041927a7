"""The probability of each raw score, by the recursion of Lord and Wingersky (1984)."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import or_

import numpy as np

from examlens.psychometrics.data.arrays import Floats

MAX_SCORE_COUNT = 2000  # of a form; finer points are spread over their two nearest steps
_MAX_DENOMINATOR = 100
_MAX_RECURSION_ITEMS = 48  # a longer form is halved, since convolving two halves is faster
_MIN_PROBABILITY = 1e-250  # smaller values are set to 0, to avoid slow denormals
_UNDERFLOW_SCALE = 1e100  # scaled by this, no product of two probabilities is denormal


def compute_score_probabilities(
    probabilities: Floats, points: Floats, max_score_count: int = MAX_SCORE_COUNT
) -> tuple[Floats, Floats]:
    """Compute equally spaced raw scores, and their probabilities as (scores, points, others).

    `probabilities` is (responses, items, points, others), and `points` is (items, responses).
    """
    possible_mask = probabilities.any(axis=(2, 3)).T
    points = np.where(possible_mask, points[:, : len(probabilities)], np.nan)
    lowest = np.nanmin(points, axis=1)
    gains = points - lowest[:, None]
    step = _compute_score_step(gains, max_score_count)
    sum_probabilities = _compute_sum_distribution(probabilities, (gains / step).round(6))
    return lowest.sum() + step * np.arange(len(sum_probabilities)), sum_probabilities


def _compute_sum_distribution(probabilities: Floats, steps: Floats) -> Floats:
    """Compute the distribution of the sum of `steps`: (items, responses), NaN if impossible.

    Given the traits, the halves of a form are independent, so their distributions are convolved.
    The convolution is direct: an FFT's rounding error would exceed the extreme probabilities.
    """
    if len(steps) <= _MAX_RECURSION_ITEMS:
        return _convolve_items(probabilities, steps)
    half = len(steps) // 2
    first = _compute_sum_distribution(probabilities[:, :half], steps[:half])
    second = _compute_sum_distribution(probabilities[:, half:], steps[half:])
    by_point = (
        _UNDERFLOW_SCALE * half_distribution.reshape(len(half_distribution), -1).T
        for half_distribution in (first, second)
    )
    convolved = np.array([np.convolve(*pair) for pair in zip(*by_point, strict=True)])
    convolved[convolved < _MIN_PROBABILITY * _UNDERFLOW_SCALE**2] = 0
    return np.reshape(convolved.T / _UNDERFLOW_SCALE**2, (-1, *probabilities.shape[2:]))


def _convolve_items(probabilities: Floats, steps: Floats) -> Floats:
    """Convolve one item at a time."""
    distribution = np.ones((1, *probabilities.shape[2:]))
    for item, item_steps in enumerate(steps.tolist()):
        gains = _compute_gain_distribution(probabilities[:, item], item_steps)
        updated = np.zeros((len(distribution) + max(gains), *distribution.shape[1:]))
        for gain, probability in gains.items():
            updated[gain : gain + len(distribution)] += distribution * probability
        updated[updated <= _MIN_PROBABILITY] = 0
        distribution = updated
    return distribution


def _compute_gain_distribution(probabilities: Floats, steps: list[float]) -> dict[int, Floats]:
    """Map an item's integer gains to probabilities, interpolating fractional `steps` linearly."""
    gains: dict[int, Floats] = {}
    for probability, gain in zip(probabilities, steps, strict=True):
        if math.isnan(gain):
            continue
        below = math.floor(gain)
        fraction = gain - below
        gains[below] = gains.get(below, 0) + (1 - fraction) * probability
        if fraction:
            gains[below + 1] = gains.get(below + 1, 0) + fraction * probability
    return gains


def list_possible_scores(
    amounts: Sequence[Floats], max_score_count: int = MAX_SCORE_COUNT
) -> Floats:
    """List every sum of one amount per item, or equal steps if `amounts` are too fine."""
    gains = np.zeros((len(amounts), max(map(len, amounts))))
    for row, item_amounts in zip(gains, amounts, strict=True):
        row[: len(item_amounts)] = item_amounts - item_amounts.min()
    lowest = sum(item_amounts.min() for item_amounts in amounts)
    step = _compute_score_step(gains, max_score_count)
    steps = (gains / step).round(6)
    if (steps % 1).any():
        return np.asarray(lowest + np.linspace(0, gains.max(axis=1).sum(), max_score_count + 1))
    reachable_bits = 1  # bit n is set if some answers to the items so far add up to n steps
    for row in steps.astype(int).tolist():
        reachable_bits = reduce(or_, (reachable_bits << gain for gain in set(row)))
    sums = [total for total in range(reachable_bits.bit_length()) if reachable_bits >> total & 1]
    return np.asarray(lowest + step * np.array(sums))


def _compute_score_step(points: Floats, max_score_count: int) -> float:
    """Compute the GCD of the rational `points`, raised if `max_score_count` requires it."""
    values = np.unique(points[points > 0]).tolist()
    fractions = [Fraction(value).limit_denominator(_MAX_DENOMINATOR) for value in values]
    simple = [
        fraction
        for fraction, value in zip(fractions, values, strict=True)
        if abs(fraction - value) < 1e-8
    ]
    numerator = math.gcd(*(fraction.numerator for fraction in simple))
    denominator = math.lcm(*(fraction.denominator for fraction in simple))
    min_step = float(np.nanmax(points, axis=1).sum()) / max_score_count
    return max(numerator / denominator, min_step) or 1.0
