"""Empirical curves of credit against level, many at a time."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.data.contingency import sum_by_index

POOLED_POINTS = 20
CUMULATIVE_LEVELS = 100
MIN_POINTS = 3
LEVEL_DECIMALS = 12  # levels that agree to this precision are equal
_LEVEL_UNITS = 10**LEVEL_DECIMALS


@dataclass(frozen=True)
class Curves:
    """Piecewise linear curves. Past its `length`, a row repeats its last point at weight 0."""

    t: Floats  # (curves, points), ascending
    y: Floats
    weight: Floats  # the answer count of each point
    length: Integers  # (curves,)

    @classmethod
    def from_points(cls, t: Floats, y: Floats, weight: Floats, keep_mask: Bools) -> Curves:
        """Build curves from the points in `keep_mask`."""
        length = keep_mask.sum(axis=1)
        indices = np.arange(max(length.max(initial=0), 1))
        rows = np.arange(len(keep_mask))[:, None]
        selected_first_order = np.argsort(~keep_mask, axis=1, kind="stable")
        last_selected_index = np.maximum(length - 1, 0)[:, None]
        order = selected_first_order[rows, np.minimum(indices, last_selected_index)]
        weight = weight[rows, order] * (indices < length[:, None])
        return cls(t[rows, order], y[rows, order], weight, length)

    @property
    def usable(self) -> Bools:
        return (self.length >= MIN_POINTS) & self.weight.any(axis=1)

    def stack(self, other: Curves) -> Curves:
        """Stack the rows of both, so that they are fitted in one call."""
        indices = np.arange(max(self.t.shape[1], other.t.shape[1]))
        sources = [(curves, np.minimum(indices, curves.t.shape[1] - 1)) for curves in (self, other)]
        return Curves(
            np.concatenate([curves.t[:, columns] for curves, columns in sources]),
            np.concatenate([curves.y[:, columns] for curves, columns in sources]),
            np.concatenate(
                [curves.weight[:, columns] * (columns == indices) for curves, columns in sources]
            ),
            np.concatenate([self.length, other.length]),
        )


@dataclass(frozen=True)
class CurveAnswers:
    """Each entry of the arrays aggregates the answers on one curve at one level."""

    curve_count: int
    curve: Integers
    trials: Floats  # the number of answers
    credit: Floats  # their total credit


def compute_conditional_curves(answers: CurveAnswers, levels: Floats, per_point: int) -> Curves:
    """Compute mean credit by level, pooling adjacent levels into points of about equal weight.

    `levels` has each entry's, from 0 to 1. Each point targets at least `per_point` answers.
    """
    curves = answers.curve_count
    # Sort by curve and then level, and merge the entries that agree in both.
    keys = answers.curve * (2 * _LEVEL_UNITS) + np.rint(levels * _LEVEL_UNITS).astype(np.int64)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    first_indices = order[starts]
    curve = answers.curve[first_indices]
    levels = levels[first_indices].round(LEVEL_DECIMALS)
    trials = np.add.reduceat(answers.trials[order], starts)
    credit = np.add.reduceat(answers.credit[order], starts)

    # An entry goes to the point in which the middle of its answers falls.
    total = sum_by_index(curve, trials, curves)
    points = np.clip(total // per_point, MIN_POINTS, POOLED_POINTS)[curve]
    below = trials.cumsum() - (total.cumsum() - total)[curve]
    middle = (below - trials / 2) / np.maximum(total, 1)[curve]
    point = np.minimum(middle * points, points - 1).astype(np.intp) + POOLED_POINTS * curve
    weight, level_sum, credit_sum = (
        sum_by_index(point, values, POOLED_POINTS * curves).reshape(-1, POOLED_POINTS)
        for values in (trials, trials * levels, credit)
    )
    divisor = np.maximum(weight, 1)
    return Curves.from_points(level_sum / divisor, credit_sum / divisor, weight, weight > 0)


def build_cumulative_grid(levels: Floats) -> tuple[Floats, Integers]:
    """Build the grid of cumulative curves, from 0 to 1, and each level's index in it."""
    levels = levels.round(LEVEL_DECIMALS)
    distinct = np.unique(levels)
    t = np.union1d(distinct, [0.0, 1.0])
    if len(distinct) > CUMULATIVE_LEVELS + 1:
        # Of levels that are nearly equal, keep the last.
        step = np.ceil(t * CUMULATIVE_LEVELS - 1e-9)
        t = t[np.append(step[:-1] != step[1:], True)]
    return t, np.searchsorted(t, levels)


def compute_cumulative_curves(answers: CurveAnswers, grid_index: Integers, grid: Floats) -> Curves:
    """Compute (1/N)·Σ credit at or below each level of `grid`, given each entry's `grid_index`."""
    curves = answers.curve_count
    point = answers.curve * len(grid) + grid_index
    weight, y = (
        sum_by_index(point, values, curves * len(grid)).reshape(curves, len(grid))
        for values in (answers.trials, answers.credit)
    )
    y = y.cumsum(axis=1) / np.maximum(weight.sum(axis=1, keepdims=True), 1)
    return Curves(np.broadcast_to(grid, y.shape), y, weight, np.full(curves, len(grid)))
