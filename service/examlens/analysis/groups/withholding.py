"""Disclosure control: which groups show a statistic, and which groups its total covers."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Integers

# With two groups, the total and either group's statistic determine the other's.
MIN_COMPARISON_GROUP_COUNT = 3


@dataclass(frozen=True)
class Disclosure:
    """The disclosure of one statistic. Both masks have shape (groups,)."""

    withheld_mask: Bools
    total_mask: Bools  # the groups that the total covers; none if the total is withheld

    @property
    def row_mask(self) -> Bools:
        """The withheld rows of a table that has the total in row 0."""
        return np.concatenate([[not self.total_mask.any()], self.withheld_mask])


def plan_disclosure(
    counts: Integers,
    min_size: int,
    initial_mask: Bools | None = None,
    *,
    exclude_withheld: bool = False,
    min_group_count: int = 1,
) -> Disclosure:
    """Withhold the groups in `initial_mask` and those with fewer than `min_size` values.

    `counts` has each group's number of values. The total excludes the withheld groups if
    `exclude_withheld` is set or if it would expose them. It is withheld if it then covers fewer
    than `min_group_count` groups with values.
    """
    withheld_mask = find_small_counts(counts, min_size)
    if initial_mask is not None:
        withheld_mask |= initial_mask
    total_mask = np.ones(len(counts), dtype=bool)
    if exclude_withheld or is_exposed_by_total(counts[withheld_mask], min_size):
        total_mask = ~withheld_mask
    if counts.any() and np.count_nonzero(counts[total_mask]) < min_group_count:
        total_mask = np.zeros_like(total_mask)
    return Disclosure(withheld_mask, total_mask)


def find_small_counts(counts: Integers, min_size: int) -> Bools:
    """Return the mask of the `counts` that are positive and under `min_size`."""
    is_small: Bools = (counts > 0) & (counts < min_size)
    return is_small


def is_exposed_by_total(withheld_counts: Integers, min_size: int) -> bool:
    """Return whether the withheld groups are a single group or have under `min_size` values.

    The total minus the published groups gives the statistic of the withheld groups together.
    """
    return bool(np.count_nonzero(withheld_counts) == 1 or 0 < withheld_counts.sum() < min_size)
