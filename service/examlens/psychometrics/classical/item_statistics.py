"""Classical item statistics, and the evidence in an item's profile."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from examlens.psychometrics.classical.empirical_curves import Curves
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.classical.splines import Profiles
from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.contingency import sum_by_index

TRACE_BANDS = 8
EXAMINEES_PER_BAND = 40


@dataclass(frozen=True)
class RestMoments:
    """By table row: the examinee count, and the sums of their rest levels and squares.

    A rest level is the proportion of credit earned on the other items. In the methods, `pool` is
    each row's index among `pools` pools, and `row_mask` selects the rows to include.
    """

    n: Floats
    total: Floats
    squares: Floats

    @classmethod
    def from_table(cls, table: LevelTable) -> RestMoments:
        totals = table.compared * table.rest
        return cls(
            n=table.sum_by_row(table.compared),
            total=table.sum_by_row(totals),
            squares=table.sum_by_row(totals * table.rest),
        )

    def merge_rows(self, target_rows: Integers, count: int) -> RestMoments:
        """Sum the rows into `count` new rows, by `target_rows`."""
        return RestMoments(
            *(
                sum_by_index(target_rows, values, count)
                for values in (self.n, self.total, self.squares)
            )
        )

    def _summarize_pools(
        self, row_mask: Bools, pool: Integers, pools: int
    ) -> tuple[Floats, Floats, Floats]:
        """Compute the count, mean and SD of the rest level in `row_mask`: each (pools,)."""
        n, total, squares = (
            sum_by_index(pool, values * row_mask, pools)
            for values in (self.n, self.total, self.squares)
        )
        mean = safe_divide(total, n)
        return n, mean, np.sqrt(np.maximum(safe_divide(squares, n) - mean**2, 0).round(12))

    def compute_correlation(
        self, value: Floats | Bools, row_mask: Bools, pool: Integers, pools: int
    ) -> Floats:
        """Correlate the rest level with each row's `value`: (pools,)."""
        n, mean, sd = self._summarize_pools(row_mask, pool, pools)
        proportion = safe_divide(self.n * row_mask, n[pool])
        centered = value - sum_by_index(pool, proportion * value, pools)[pool]
        products = sum_by_index(
            pool, centered * row_mask * (self.total - mean[pool] * self.n), pools
        )
        variance = sum_by_index(pool, proportion * centered**2, pools).round(12)
        return safe_divide(safe_divide(products, n), np.sqrt(variance) * sd)

    def compute_point_biserials(self, row_mask: Bools, pool: Integers, pools: int) -> Floats:
        """Correlate the rest level with giving each mark, within its pool: (rows,)."""
        n, mean, sd = (values[pool] for values in self._summarize_pools(row_mask, pool, pools))
        mark_counts = self.n * row_mask
        return safe_divide(
            self.total - mean * self.n, np.sqrt(mark_counts * (n - mark_counts)) * sd
        )


def compute_cronbach_alpha(mark_counts: Integers, credit: Floats, totals: Floats) -> float:
    """Compute alpha for examinees who were all presented every item, and have `totals`.

    `mark_counts` and `credit` are both (items, marks).
    """
    items, examinees = len(mark_counts), len(totals)
    if items < 2:
        return np.nan
    means = (mark_counts * credit).sum(axis=1) / examinees
    item_variance = ((mark_counts * credit**2).sum(axis=1) / examinees - means**2).sum()
    return float(items / (items - 1) * (1 - safe_divide(item_variance, totals.var().round(12))))


@dataclass(frozen=True)
class Bands:
    """A table's examinees in a few bands of rest level, of about equal size."""

    levels: Floats  # (items, bands): the mean rest level
    counts: Floats  # (rows, bands)

    @classmethod
    def from_table(cls, table: LevelTable) -> Bands:
        # Items outside the total do not affect the band boundaries.
        counted = table.examinees
        if not table.weight.all():
            counted = counted * (table.weight > 0)[table.entry_item]
        max_count = table.sum_by_item(table.sum_by_row(counted)).max()
        bands = int(np.clip(max_count // EXAMINEES_PER_BAND, 2, TRACE_BANDS))
        order = np.argsort(table.level)
        below = sum_by_index(table.group, counted, len(table.level))[order].cumsum()
        cuts = np.searchsorted(below, below[-1] * np.arange(1, bands) / bands)
        cell = table.row * bands + np.searchsorted(table.level[order][cuts] + 1e-9, table.rest)
        counts, level_sums = (
            sum_by_index(cell, values, len(table.item) * bands).reshape(-1, bands)
            for values in (table.compared, table.compared * table.rest)
        )
        levels = [
            safe_divide(table.sum_by_item(level_sums[:, band]), table.sum_by_item(counts[:, band]))
            for band in range(bands)
        ]
        return cls(np.column_stack(levels), counts)

    def pool_counts(self, row_mask: Bools, pool: Integers, pools: int) -> Floats:
        """Sum the counts of the rows in `row_mask` by `pool`: (pools, bands)."""
        columns = [sum_by_index(pool[row_mask], band[row_mask], pools) for band in self.counts.T]
        return np.column_stack(columns)

    def compute_traces(
        self, item: Integers, counts: Floats, totals: Floats
    ) -> list[list[list[float]]]:
        """Compute [level, proportion] in the nonempty bands, for each row of `counts`."""
        points = np.stack([self.levels[item], safe_divide(counts, totals)], axis=2)[totals > 0]
        flat = points.round(6).tolist()
        ends = (totals > 0).sum(axis=1).cumsum().tolist()
        return [flat[start:end] for start, end in pairwise([0, *ends])]


@dataclass(frozen=True)
class ProfileShape:
    """The shape statistics of conditional profiles, and their errors: each (items,)."""

    slope: Floats  # logits for each SD of level, comparable to a 2PL slope
    slope_se: Floats
    non_monotonicity: Floats  # the lesser of its rise to a peak and its fall from it
    non_monotonicity_z: Floats

    @classmethod
    def from_profiles(
        cls, curves: Curves, profiles: Profiles, credit_variance: Floats
    ) -> ProfileShape:
        """Summarize `profiles`. Partial credit has less variance than a binary score of its mean.

        It is rescaled to that variance, so that a slope implies the same correlation on any item.
        """
        n = curves.weight.sum(axis=1)
        proportion = safe_divide(curves.weight, n[:, None], otherwise=0)
        mean = (proportion * curves.y).sum(axis=1)
        variance = np.where(curves.usable, mean * (1 - mean), 0).round(12)
        scale_factor = np.sqrt(safe_divide(variance, credit_variance))
        centered = curves.t - (proportion * curves.t).sum(axis=1, keepdims=True)
        sd = np.sqrt((proportion * centered**2).sum(axis=1))
        # A logistic curve of slope a rises by a·p·(1 − p) for each SD, where it passes p.
        slope = safe_divide(
            (proportion * centered * profiles.evaluate(curves.t)).sum(axis=1), sd * variance
        )
        first, second, third, last = profiles.y.T
        non_monotonicity = np.maximum(second, third) - np.maximum(first, last)
        error = safe_divide(1, np.sqrt(n * variance))
        return cls(
            slope * scale_factor,
            error,
            non_monotonicity,
            _compute_umbrella_z(curves) * scale_factor,
        )


def _compute_umbrella_z(curves: Curves) -> Floats:
    """Maximize, over all splits into three runs of points, the z that the middle is highest."""
    from_zero = ((0, 0), (1, 0))
    n = np.pad(curves.weight.cumsum(axis=1), from_zero)
    credit = np.pad((curves.weight * curves.y).cumsum(axis=1), from_zero)
    start, stop = np.triu_indices(n.shape[1], k=1)
    middle_n = n[:, stop] - n[:, start]
    middle = credit[:, stop] - credit[:, start]

    def compute_z(side_n: Floats, side: Floats) -> Floats:
        """Compute the pooled two-sample z of the middle run's mean credit against a side's."""
        pooled = safe_divide(middle + side, middle_n + side_n, otherwise=0)
        variance = np.maximum(pooled * (1 - pooled), 0) * middle_n * side_n * (middle_n + side_n)
        return safe_divide(middle * side_n - side * middle_n, np.sqrt(variance), otherwise=0)

    above = compute_z(n[:, -1:] - n[:, stop], credit[:, -1:] - credit[:, stop])
    best: Floats = np.minimum(compute_z(n[:, start], credit[:, start]), above).max(axis=1)
    return best
