"""The ordered categories that the models use for an item with partial credit."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers

MAX_CATEGORIES = 11  # finer marks are binned to tenths of the maximum
MIN_EXAMINEES = 5  # a smaller category cannot identify its step, and is merged
_EPSILON = 1e-9


@dataclass(frozen=True)
class Categories:
    """Credit is a proportion of the item's maximum points. Category 0 starts at credit 0."""

    minimums: tuple[float, ...]  # the minimum credit of each category above 0
    means: tuple[float, ...]  # the mean credit in each category, 0 included

    @classmethod
    def from_credits(cls, credit: Floats, examinee_counts: Integers) -> Categories:
        """Derive categories from each mark's credit and examinee count. A blank has credit 0."""
        levels, level_index = np.unique(credit[examinee_counts > 0].round(9), return_inverse=True)
        counts = np.bincount(level_index, examinee_counts[examinee_counts > 0], len(levels))
        if len(levels) < 2:
            return cls((1.0,), (0.0, 1.0))
        starts = _merge_rare_categories(_find_category_starts(levels), counts)
        means = np.add.reduceat(counts * levels, starts) / np.add.reduceat(counts, starts)
        return cls(tuple(levels[starts[1:]].tolist()), tuple(means.round(9).tolist()))

    def to_nearest(self) -> Categories:
        """Return categories that round a mean rating to the nearest, with ties to even."""
        midpoints = np.convolve(self.means, [0.5, 0.5], "valid")
        midpoints[::2] += 4 * _EPSILON
        return Categories(tuple(midpoints.tolist()), self.means)

    def categorize(self, credit: Floats) -> Integers:
        return np.searchsorted(self.minimums, credit + 2 * _EPSILON)


def _find_category_starts(levels: Floats) -> Integers:
    """Return the index into the sorted distinct credits `levels` at which each category starts."""
    if len(levels) <= MAX_CATEGORIES:
        return np.arange(len(levels))
    tenths = np.floor(levels * (MAX_CATEGORIES - 1) + 0.5 + _EPSILON)
    if not np.ptp(tenths):  # all the credits round to the same tenth, so split them in half
        return np.array([0, len(levels) // 2 + 1])
    _, starts = np.unique(tenths, return_index=True)
    return starts


def _merge_rare_categories(starts: Integers, counts: Floats | Integers) -> Integers:
    """Merge the smallest category into its smaller neighbor, until none is rare or two remain."""
    while len(starts) > 2:
        sizes = np.add.reduceat(counts, starts)
        rarest = int(sizes.argmin())
        if sizes[rarest] >= MIN_EXAMINEES:
            break
        below = sizes[rarest - 1] if rarest > 0 else np.inf
        above = sizes[rarest + 1] if rarest + 1 < len(sizes) else np.inf
        starts = np.delete(starts, rarest if below <= above else rarest + 1)
    return starts
