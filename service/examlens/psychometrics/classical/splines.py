"""Spline profiles: three-piece linear splines that preserve a curve's mean on every piece.

They come from "The Construction of the IRT Profiles Using Fractures that Store the Average", called
"the paper" below. docs/verdicts.md gives the steps, and docs/methods.md the departures from it.
"""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.classical.empirical_curves import Curves
from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide

KNOT_EXPONENT = 2 / 7
IDEAL_STEP = 0.75  # the paper's ideal item jumps from 0 to 1 at this level
_SAMPLE_COUNT = 49
_SMOOTHING = 3.0  # the kernel's SD, in samples
_ALTERNATING_SIGNS = np.array([1.0, -1.0, 1.0, -1.0])


def _build_curvature_operator() -> Floats:
    """Build the matrix that maps equally spaced samples to smoothed second differences."""
    second = np.diff(np.eye(_SAMPLE_COUNT), n=2)
    gap = np.arange(1, _SAMPLE_COUNT - 1)[:, None] - (np.arange(_SAMPLE_COUNT - 1) + 0.5)
    kernel = np.exp(-0.5 * (gap / _SMOOTHING) ** 2)
    operator: Floats = second @ (kernel / kernel.sum(axis=0))
    return operator


_CURVATURE = _build_curvature_operator()
_UNIT_GRID = np.linspace(0, 1, _SAMPLE_COUNT)


@dataclass(frozen=True)
class PiecewiseLinear:
    t: Floats  # (lines, points), non-decreasing, within [0, 1]
    y: Floats

    def _locate(self, queries: Floats) -> tuple[tuple[Integers, Integers], Floats, Floats]:
        """For each of (lines, queries): the index of the point at the left of its piece, its
        distance from that point, and the piece's slope."""
        lines, points = self.t.shape
        rows = np.arange(lines)[:, None]
        # Offsetting the rows to disjoint ranges allows a single search.
        insertion_indices = (
            np.searchsorted((self.t + 2 * rows).ravel(), queries + 2 * rows) - rows * points
        )
        piece = np.minimum(np.maximum(insertion_indices, 1), points - 1) - 1
        left, right = (rows, piece), (rows, piece + 1)
        slope = (self.y[right] - self.y[left]) / np.maximum(self.t[right] - self.t[left], 1e-300)
        return left, queries - self.t[left], slope

    def evaluate(self, queries: Floats) -> Floats:
        left, distance, slope = self._locate(queries)
        return self.y[left] + slope * distance

    def integrate(self, queries: Floats) -> tuple[Floats, Floats]:
        """Compute the first and second antiderivatives exactly, from each line's start."""
        width = np.diff(self.t)
        start, end = self.y[:, :-1], self.y[:, 1:]
        first_integral, second_integral = np.zeros((2, *self.t.shape))
        first_integral[:, 1:] = (width * (start + end) / 2).cumsum(axis=1)
        second_integral[:, 1:] = (
            width * (first_integral[:, :-1] + width * (2 * start + end) / 6)
        ).cumsum(axis=1)
        left, u, slope = self._locate(queries)
        y = self.y[left]
        return (
            first_integral[left] + u * (y + u * slope / 2),
            second_integral[left] + u * (first_integral[left] + u * (y / 2 + u * slope / 6)),
        )


@dataclass(frozen=True)
class Profiles(PiecewiseLinear):
    """Four knots to a row."""

    def find_crossings(self, heights: Floats) -> Floats:
        """Find where each profile first reaches `heights`: (profiles, heights), NaN if never."""
        gap = self.y[:, None] - heights[:, None]
        start, end = gap[..., :-1], gap[..., 1:]
        fraction = safe_divide(np.abs(start), np.where(start * end <= 0, np.abs(end - start), 0))
        levels = self.t[:, None, :-1] + fraction * (self.t[:, None, 1:] - self.t[:, None, :-1])
        first: Floats = np.fmin.reduce(levels, axis=2)
        return first

    def compute_ideal_distance(self) -> Floats:
        """Compute the RMS distance to the ideal item's step, over the profile's range."""
        first, last = self.t[:, :1], self.t[:, -1:]
        start, end = self.y[:, :-1], self.y[:, 1:]
        # With x the profile, ∫(x − step)² is ∫x², less 2∫x past the step, plus the length past it.
        squares = np.diff(self.t) * (start**2 + start * end + end**2) / 3
        step = np.minimum(np.maximum(first, IDEAL_STEP), last)
        first_integral, _ = self.integrate(np.hstack([step, last]))
        total = (
            squares.sum(axis=1)
            - 2 * (first_integral[:, 1] - first_integral[:, 0])
            + (last - step)[:, 0]
        )
        return np.sqrt(safe_divide(np.maximum(total, 0), (last - first)[:, 0]))


def fit_profiles(curves: Curves, *, from_zero: Bools | bool) -> Profiles:
    """Fit a profile to every curve. The rows of curves that are not usable are undefined.

    The means determine a profile up to an alternating term. `from_zero` fixes it by starting at 0,
    as the paper does; otherwise least squares does.
    """
    line = PiecewiseLinear(curves.t, curves.y)
    if curves.t.shape[1] < 2:
        return Profiles(*np.zeros((2, len(curves.t), 4)))
    knots = _compute_knots(line)
    width = np.maximum(np.diff(knots), 1e-12)
    first_integral, second_integral = line.integrate(knots)
    means = np.diff(first_integral) / width
    # A straight piece has the mean of its two ends, so each knot's height follows from the last.
    y = np.zeros_like(knots)
    for piece in range(3):
        y[:, piece + 1] = 2 * means[:, piece] - y[:, piece]
    # Adding a term through +1, −1, +1, −1 changes no mean. Least squares adds the projection on
    # it of the curve less the profile. These are their products with a fall from +1 to −1 on each
    # piece, integrated by parts. The term's square integrates to a third of the width.
    with_curve = (
        2 * np.diff(second_integral) / width - first_integral[:, 1:] - first_integral[:, :-1]
    )
    with_profile = -width * np.diff(y) / 6
    best_start = 3 * ((with_curve - with_profile) @ _ALTERNATING_SIGNS[:3]) / width.sum(axis=1)
    start = np.where(from_zero, 0, best_start)
    return Profiles(knots, y + _ALTERNATING_SIGNS * start[:, None])


def _compute_knots(line: PiecewiseLinear) -> Floats:
    """Compute the ends, and the two levels that split ∫|x″|^(2/7) into thirds."""
    first, last = line.t[:, :1], line.t[:, -1:]
    curvature = np.abs(line.evaluate(first + (last - first) * _UNIT_GRID) @ _CURVATURE)
    # The root would amplify rounding noise into curvature; a straight curve gets thirds.
    density = np.where(curvature > 1e-12, curvature, 1e-30) ** KNOT_EXPONENT
    mass = np.zeros((len(density), _SAMPLE_COUNT))
    mass[:, 1:] = density.cumsum(axis=1)
    inverse = PiecewiseLinear(mass / mass[:, -1:], np.broadcast_to(_UNIT_GRID, mass.shape))
    inner = first + (last - first) * inverse.evaluate(np.array([1 / 3, 2 / 3]))
    return np.hstack([first, inner, last])
