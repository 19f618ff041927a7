"""Encodes a section's ratings as the categories of the many-facet model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from examlens.exams.categories import Categories
from examlens.exams.ratings import RatingTable
from examlens.exams.scheme import KeyedItem
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import WRONG
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.raters.ratings import NO_RATER, Ratings


@dataclass(frozen=True)
class SectionRatings:
    """Item indices are rows of the section. Blank scripts are only in the marks."""

    table: RatingTable
    rows: list[int]  # the items that raters score, even if none of these examinees has a rating

    @classmethod
    def from_exam(
        cls, table: RatingTable, rater_items: Collection[int], item_indices: Sequence[int]
    ) -> SectionRatings:
        """`table` and `rater_items` cover the exam, and `item_indices` are the section's rows."""
        rows = [row for row, item_index in enumerate(item_indices) if item_index in rater_items]
        return cls(table.select_items(item_indices), rows)

    def select_first(self, count: int) -> SectionRatings | None:
        if not (rows := [row for row in self.rows if row < count]):
            return None
        if rows == self.rows:
            return self
        return SectionRatings(self.table.select(self.table.ratings.items < count), rows)

    def compute_credits(self, items: Sequence[KeyedItem]) -> Floats:
        """Return each rating as a proportion of its item's `max_score`."""
        maximums = np.array([item.max_score or 1 for item in items])
        return np.asarray(self.table.ratings.values / maximums[self.table.ratings.items])

    def derive_categories(
        self, items: Sequence[KeyedItem], blank_counts: Sequence[int]
    ) -> dict[int, Categories]:
        """By row, the categories of single ratings. A blank script counts as one without credit."""
        credits, categories = self.compute_credits(items).clip(0), {}
        for row in self.rows:
            levels, counts = np.unique(credits[self.table.ratings.items == row], return_counts=True)
            categories[row] = Categories.from_credits(
                np.append(levels, 0), np.append(counts, blank_counts[row])
            )
        return categories

    def encode(
        self,
        items: Sequence[KeyedItem],
        categories: Sequence[Categories | None],
        responses: CodeMatrix,
    ) -> Ratings:
        """A response without ratings, such as a blank, becomes one rating by `NO_RATER`."""
        ratings, credits = self.table.ratings, self.compute_credits(items)
        values = np.zeros(len(ratings), dtype=np.uint8)
        for row in self.rows:
            is_item = ratings.items == row
            item_categories = categories[row] or Categories((1.0,), (0.0, 1.0))
            values[is_item] = item_categories.categorize(credits[is_item])
        encoded = replace(ratings, values=values)
        rows = np.array(self.rows, dtype=np.intp)
        remaining = responses.select(rows).clear_cells(
            rows.searchsorted(ratings.script_items), ratings.script_examinees
        )
        cells = remaining.to_sparse().tocoo()
        if not cells.nnz:
            return encoded
        unrated = Ratings(
            examinees=cells.col,
            items=rows[cells.row],
            raters=np.full(cells.nnz, NO_RATER),
            values=(np.maximum(cells.data, WRONG) - WRONG).astype(np.uint8),
            rater_count=0,
        )
        return Ratings.concatenate([encoded, unrated])


def drop_rated_nodes(parameters: Parameters, ratings: SectionRatings | None) -> Parameters:
    """Deactivate the items that raters score, for a statistic that assumes one response each."""
    if ratings is None:
        return parameters
    mask = np.ones_like(parameters.active_mask)
    mask[:, [row for row in ratings.rows if row < mask.shape[1]]] = False
    return parameters.select_nodes(mask)
