"""Piecewise polynomial interpolation of a smooth function of one variable, and its transpose.

Each interval has its own Chebyshev points. For a function whose nearest complex singularity is at
distance r, the error is about 2·(width/4r)^(degree + 1).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers

ESTIMATION_DEGREE = 3  # with width = r/10, as accurate as single precision
SCORING_DEGREE = 7  # with that width, accurate to about 1e-12


class Interpolator:
    """Interpolates from `knots` to `arguments`.

    The intervals are centered on multiples of `width`, so no result depends on the other arguments.
    """

    def __init__(self, arguments: Floats, width: float, degree: int) -> None:
        offsets = arguments / width
        centers = np.rint(offsets)
        offsets -= centers
        first, last = int(centers.min()), int(centers.max())
        self._offsets: Floats = offsets  # from the interval's center, in widths
        self.intervals: Integers = centers.astype(np.intp) - first
        self._interval_count, self._degree = last - first + 1, degree
        knot_offsets, self._to_coefficients = _build_basis(degree)
        self.knots: Floats = width * np.add.outer(np.arange(first, last + 1), knot_offsets).ravel()

    def interpolate(self, knot_values: Floats) -> Floats:
        """Compute a function's values at the arguments from its values at the knots."""
        *lower_coefficients, highest = (
            self._to_coefficients @ knot_values.reshape(self._interval_count, -1).T
        )
        values: Floats = highest.take(self.intervals)
        for coefficients in reversed(lower_coefficients):
            values *= self._offsets
            values += coefficients.take(self.intervals)
        return values

    def compute_knot_weights(self, weights: Floats | None) -> Floats:
        """Compute w such that w·f(knots) is the sum of `weights`·f(arguments), for any smooth f."""
        moments = [
            np.bincount(self.intervals, powers, self._interval_count)
            for powers in self._iter_weighted_powers(weights)
        ]
        knot_weights: Floats = (np.array(moments).T @ self._to_coefficients).ravel()
        return knot_weights

    def compute_joint_knot_weights(self, other: Interpolator) -> Floats:
        """Compute W such that f(knots)·W·g(other's knots) is the sum of f·g over the arguments."""
        shape = self._interval_count, other._interval_count
        cells = self.intervals * shape[1] + other.intervals
        moments = np.array(
            [
                [
                    np.bincount(cells, products, shape[0] * shape[1]).reshape(shape)
                    for products in other._iter_weighted_powers(powers)
                ]
                for powers in self._iter_weighted_powers(None)
            ]
        )
        by_other_knot = np.tensordot(moments, other._to_coefficients, (1, 0))
        weights = np.tensordot(self._to_coefficients, by_other_knot, (0, 0)).swapaxes(0, 1)
        return weights.reshape(len(self.knots), len(other.knots))

    def compute_argument_weights(self, weights: Floats | None) -> Floats:
        """Compute (degree + 1, arguments): `weights`, split among the knots of each interval."""
        split: Floats = self._to_coefficients.T @ np.array([*self._iter_weighted_powers(weights)])
        return split

    def _iter_weighted_powers(self, weights: Floats | None) -> Iterator[Floats]:
        powers = np.ones_like(self._offsets) if weights is None else weights
        yield powers
        for _ in range(self._degree):
            powers = powers * self._offsets
            yield powers


def count_knots(span: float, width: float, degree: int) -> float:
    """Return an upper bound on the knot count for arguments whose range has the length `span`."""
    return (span / width + 2) * (degree + 1)


@cache
def _build_basis(degree: int) -> tuple[Floats, Floats]:
    """Return the knots of [-0.5, 0.5], and the matrix from values there to coefficients."""
    offsets = np.polynomial.chebyshev.chebpts1(degree + 1) / 2
    return offsets, np.linalg.inv(np.vander(offsets, increasing=True))
