"""Ratings as parallel arrays, grouped into scripts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examlens.psychometrics.data.arrays import Bools, Floats, Integers

NO_RATER = -1  # the rater index of a rating whose severity is fixed at 0


@dataclass(frozen=True)
class Ratings:
    """One entry per rating, sorted by examinee, item and rater."""

    examinees: Integers
    items: Integers
    raters: Integers
    values: NDArray[Any]  # scores, or the model's categories
    rater_count: int

    @classmethod
    def from_entries(
        cls,
        examinees: Integers,
        items: Integers,
        raters: Integers,
        values: NDArray[Any],
        rater_count: int,
    ) -> Ratings:
        """Sort entries that are in any order."""
        indices = (np.asarray(array, dtype=np.int32) for array in (examinees, items, raters))
        unsorted = cls(next(indices), next(indices), next(indices), values, rater_count)
        keys = unsorted.examinees.astype(np.int64) * (int(unsorted.items.max(initial=0)) + 1)
        keys = (keys + unsorted.items) * (rater_count + 1) + unsorted.raters
        return unsorted.select(np.argsort(keys, kind="stable"))

    @classmethod
    def concatenate(cls, parts: Sequence[Ratings]) -> Ratings:
        """Merge `parts`, which share their examinee, item and rater indices."""
        return cls.from_entries(
            np.concatenate([part.examinees for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.raters for part in parts]),
            np.concatenate([part.values for part in parts]),
            max(part.rater_count for part in parts),
        )

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Bools | Integers | slice) -> Ratings:
        return Ratings(
            self.examinees[rows],
            self.items[rows],
            self.raters[rows],
            self.values[rows],
            self.rater_count,
        )

    def select_items(self, item_indices: Sequence[int]) -> Ratings:
        """Return the ratings of `item_indices`, renumbered by their position in that sequence."""
        positions = np.full(max([int(self.items.max(initial=0)), *item_indices]) + 1, -1)
        positions[list(item_indices)] = np.arange(len(item_indices))
        renumbered = replace(self, items=positions[self.items])
        return Ratings.concatenate([renumbered.select(renumbered.items >= 0)])

    def find_rows(self, examinee_indices: Integers) -> tuple[Integers, Integers]:
        """Return the rows of these examinees, and each row's position in `examinee_indices`."""
        keys = examinee_indices.astype(self.examinees.dtype)
        starts = self.examinees.searchsorted(keys)
        counts = self.examinees.searchsorted(keys, side="right") - starts
        rows = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        return rows, np.repeat(np.arange(len(keys), dtype=np.int32), counts)

    @cached_property
    def script_starts(self) -> Integers:
        """(scripts,): the first row of each script."""
        is_first = np.ones(len(self), dtype=bool)
        is_first[1:] = (np.diff(self.examinees) != 0) | (np.diff(self.items) != 0)
        return np.flatnonzero(is_first)

    @cached_property
    def script_sizes(self) -> Integers:
        """(scripts,): the number of ratings."""
        return np.diff(self.script_starts, append=len(self))

    @cached_property
    def script_indices(self) -> Integers:
        """(ratings,)."""
        return np.repeat(np.arange(len(self.script_starts), dtype=np.int32), self.script_sizes)

    @property
    def script_examinees(self) -> Integers:
        return self.examinees[self.script_starts]

    @property
    def script_items(self) -> Integers:
        return self.items[self.script_starts]

    def sum_by_script(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.script_indices, values, len(self.script_starts)).astype(float)

    def average_by_script(self, values: NDArray[Any]) -> Floats:
        return np.asarray(self.sum_by_script(values) / self.script_sizes)

    def sum_by_rater(self, values: NDArray[Any] | None = None) -> Floats:
        """(raters,). Without `values`, the number of ratings. `NO_RATER` is excluded."""
        return np.bincount(self.raters + 1, values, self.rater_count + 1)[1:].astype(float)

    @cached_property
    def cells(self) -> RatingCells:
        keys = self.items.astype(np.int64) * (self.rater_count + 1) + (self.raters + 1)
        unique_keys, indices = np.unique(keys, return_inverse=True)
        items, raters = np.divmod(unique_keys, self.rater_count + 1)
        return RatingCells(items, raters - 1, indices.astype(np.int32))


@dataclass(frozen=True)
class RatingCells:
    """The distinct (item, rater) pairs, sorted. The ratings of a cell share their parameters."""

    items: Integers
    raters: Integers
    rating_cells: Integers  # (ratings,): the cell of each rating

    def __len__(self) -> int:
        return len(self.items)
