"""Descriptive statistics whose cost is linear in the number of examinees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide, select_rows

LOESS_SPAN = 0.3
_LOESS_BINS = 200
_LOESS_POINTS = 41


def compute_pearson(x: Floats, y: Floats) -> float:
    """Compute Pearson's r over the pairs without a NaN; NaN if `x` or `y` is constant."""
    x, y = select_rows([x, y], ~(np.isnan(x) | np.isnan(y)))
    if len(x) < 2 or np.ptp(x) < 1e-12 or np.ptp(y) < 1e-12:
        return np.nan
    x, y = x - x.mean(), y - y.mean()
    return float(np.clip(x @ y / np.sqrt((x @ x) * (y @ y)), -1, 1))


@dataclass(frozen=True)
class Ranks:
    rank: Integers  # 1 is best; ties share the best rank among them
    percentile: Floats  # the percentage below, plus half of the percentage tied


def index_levels(values: Floats | Integers) -> tuple[Integers, Integers]:
    """Return each value's index among the sorted distinct values, and the count of each of those.

    Scores have few distinct values, which a table finds faster than an indirect sort does.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > 1:
        span, bin_width = levels[-1] - levels[0], np.diff(levels).min() / 2
        if span < bin_width * len(values):
            level_bins, bins = (
                ((array - levels[0]) / bin_width).astype(np.intp) for array in (levels, values)
            )
            table = np.empty(level_bins[-1] + 1, dtype=np.intp)
            table[level_bins] = np.arange(len(levels))
            return table.take(bins), counts
    return np.unique(values, return_inverse=True)[1], counts


def compute_ranks(values: Floats | Integers, groups: Integers | None = None) -> Ranks:
    """Rank `values`, within `groups` if given. Each group's values must exceed earlier groups'."""
    level, tied = index_levels(values)
    cumulative_counts, size = np.cumsum(tied), np.array(len(values))
    if groups is not None:
        group_of_level = np.sort(groups)[cumulative_counts - 1]
        sizes = np.bincount(groups)
        in_earlier_groups = sizes.cumsum() - sizes
        cumulative_counts, size = (
            cumulative_counts - in_earlier_groups[group_of_level],
            sizes[group_of_level],
        )
    percentile = 100 * (cumulative_counts - tied / 2) / size
    return Ranks((size - cumulative_counts + 1)[level], percentile[level])


def compute_kruskal_wallis(groups: Sequence[Floats]) -> tuple[float, int, float]:
    """Compute H with the correction for ties, its degrees of freedom and its p-value.

    Written out because importing `scipy.stats` takes longer than most jobs.
    """
    groups = [valid_values for group in groups if len(valid_values := group[~np.isnan(group)])]
    if len(groups) < 2:
        return np.nan, 0, np.nan
    ranks = compute_ranks(np.concatenate(groups).round(12)).percentile - 50
    parts = np.split(ranks, np.cumsum([len(group) for group in groups])[:-1])
    between = sum(part.sum() ** 2 / len(part) for part in parts)
    statistic = float(safe_divide((len(ranks) - 1) * between, ranks @ ranks))
    return statistic, len(groups) - 1, float(chdtrc(len(groups) - 1, statistic))


@dataclass(frozen=True)
class Binned:
    """Values sorted into equal bins."""

    edges: Floats
    bin: Integers

    @classmethod
    def from_values(cls, values: Floats | Integers, bins: int, unit: float = 0.0) -> Binned:
        """Bin `values`. Multiples of `unit` get bins of whole units, so that none is left empty."""
        low, high = float(values.min()), float(values.max())
        if unit:
            low, high = low - unit / 2, high + unit / 2
            width = unit * np.ceil((high - low) / unit / bins - 1e-9)
            bins = int(np.ceil((high - low) / width - 1e-9))
        else:
            width = (high - low) / bins or 1.0
        positions = values - low
        positions *= 1 / width
        index = positions.clip(0, bins - 1, out=positions).astype(np.intp)
        return cls(low + width * np.arange(bins + 1), index)

    def count_jointly(self, other: Binned) -> Integers:
        """Count the values by (bin in `self`, bin in `other`)."""
        shape = len(self.edges) - 1, len(other.edges) - 1
        return np.bincount(self.bin * shape[1] + other.bin, minlength=shape[0] * shape[1]).reshape(
            shape
        )


def fit_loess(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Fit a local linear model with tricube weights over the nearest 30% of binned cases."""
    bins = Binned.from_values(x, _LOESS_BINS).bin
    sizes, x_sums, y_sums = (np.bincount(bins, bin_weights) for bin_weights in (None, x, y))
    nonempty_mask = sizes > 0
    sizes, centers, means = (
        sizes[nonempty_mask],
        *(sums[nonempty_mask] / sizes[nonempty_mask] for sums in (x_sums, y_sums)),
    )
    grid = np.linspace(centers[0], centers[-1], _LOESS_POINTS if len(centers) > 1 else 1)
    offset = centers - grid[:, None]
    order = np.argsort(np.abs(offset), axis=1)
    # At least three bins, so that one well-filled bin cannot make the fit a step.
    last = (sizes[order].cumsum(axis=1) < LOESS_SPAN * len(x)).sum(axis=1)
    last = np.minimum(np.maximum(last, 2), len(centers) - 1)
    rows = np.arange(len(grid))
    radius = np.abs(offset[rows, order[rows, last]])[:, None] * 1.001 + 1e-12
    weight = sizes * np.maximum(1 - np.abs(offset / radius) ** 3, 0) ** 3
    weight /= weight.sum(axis=1, keepdims=True)
    center = (weight * offset).sum(axis=1)
    offset -= center[:, None]
    slope = safe_divide((weight * offset) @ means, (weight * offset**2).sum(axis=1).round(14), 0)
    return grid, weight @ means - slope * center
