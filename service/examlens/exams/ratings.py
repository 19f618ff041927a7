"""An exam's ratings. The mark of a script is the mean of its ratings."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from examlens.core.documents import Document, Name
from examlens.exams.mark_evaluation import MEAN_DECIMALS
from examlens.exams.scheme import KeyedItem
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.raters.ratings import NO_RATER, Ratings

RATING_COLUMNS = ["examinee_id", "item_id", "rater_id", "score"]
ADJUSTED_POINTS_DENOMINATOR = 100  # an adjustment for severity is in hundredths of a point


class Rating(Document):
    """One rater's score for one examinee's work on one item."""

    examinee_id: Name
    """The examinee's id."""
    item_id: Name
    """The item's id."""
    rater_id: Name
    """The rater's id."""
    score: float
    """The score, from the item's `min_score` to its `max_score`."""


class RatingRow(NamedTuple):
    """A blank script has one row, without a rater or a score."""

    examinee_index: int
    item_index: int
    rater_id: str | None
    score: float | None


@dataclass(frozen=True)
class RatingTable:
    ratings: Ratings  # the values are scores; a blank script has NaN and `NO_RATER`
    rater_ids: list[str]  # sorted, so that no result depends on the order of the rows

    @classmethod
    def from_rows(cls, rows: Iterable[RatingRow]) -> RatingTable:
        rows = list(rows)
        rater_ids = sorted({row.rater_id for row in rows if row.rater_id})
        indices: dict[str | None, int] = {name: index for index, name in enumerate(rater_ids)}
        ratings = Ratings.from_entries(
            np.array([row.examinee_index for row in rows], dtype=np.int32),
            np.array([row.item_index for row in rows], dtype=np.int32),
            np.array([indices.get(row.rater_id, NO_RATER) for row in rows], dtype=np.int32),
            np.array([row.score for row in rows], dtype=float),
            len(rater_ids),
        )
        return cls(ratings, rater_ids)

    @classmethod
    def from_chunks(cls, chunks: Iterable[RatingTable], chunk_size: int) -> RatingTable:
        """Concatenate tables whose examinee indices are relative to their chunk."""
        indices: dict[str, int] = {}  # in order of first occurrence
        parts = []
        for chunk_index, chunk in enumerate(chunks):
            raters = [indices.setdefault(name, len(indices)) for name in chunk.rater_ids]
            examinees = chunk.ratings.examinees + chunk_index * chunk_size
            parts.append(replace(_renumber_raters(chunk.ratings, raters), examinees=examinees))
        rater_ids = sorted(indices)
        ranks = np.argsort([indices[name] for name in rater_ids])
        parts = [replace(_renumber_raters(part, ranks), rater_count=len(ranks)) for part in parts]
        return cls(Ratings.concatenate(parts), rater_ids)

    def iter_rows(self) -> Iterator[RatingRow]:
        ratings, rater_ids = self.ratings, [*self.rater_ids, None]
        columns = ratings.examinees, ratings.items, ratings.raters, ratings.values
        for examinee, item, rater, score in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            yield RatingRow(examinee, item, rater_ids[rater], None if math.isnan(score) else score)

    def select(self, rows: Bools | Integers | slice) -> RatingTable:
        """Raters who have none of `rows` are removed."""
        ratings = self.ratings.select(rows)
        retained = np.unique(ratings.raters[ratings.raters != NO_RATER])
        raters = np.where(
            ratings.raters == NO_RATER, NO_RATER, retained.searchsorted(ratings.raters)
        )
        ratings = replace(ratings, raters=raters.astype(np.int32), rater_count=len(retained))
        return RatingTable(ratings, [self.rater_ids[index] for index in retained.tolist()])

    def select_examinees(self, start: int, stop: int) -> RatingTable:
        """The result's examinee indices are relative to `start`."""
        bounds = np.array([start, stop], dtype=self.ratings.examinees.dtype)
        table = self.select(slice(*self.ratings.examinees.searchsorted(bounds)))
        ratings = replace(table.ratings, examinees=table.ratings.examinees - start)
        return replace(table, ratings=ratings)

    def select_items(self, item_indices: Sequence[int]) -> RatingTable:
        """Return these items' ratings without blanks, numbered by position in `item_indices`."""
        table = replace(self, ratings=self.ratings.select_items(item_indices))
        return table.select(table.ratings.raters != NO_RATER)


def _renumber_raters(ratings: Ratings, new_indices: Sequence[int] | Integers) -> Ratings:
    return replace(
        ratings, raters=np.append(new_indices, NO_RATER).astype(np.int32)[ratings.raters]
    )


def format_mean_rating(mean: float) -> str:
    """Return the mark of a script whose ratings have this `mean`. NaN gives a blank."""
    return "" if math.isnan(mean) else f"{mean:z.{MEAN_DECIMALS}f}".rstrip("0").removesuffix(".")


def find_score_error(item: KeyedItem, score: float) -> str | None:
    """Return the reason why `item` cannot take a rating of `score`, if there is one."""
    if not item.max_score:
        return f"item '{item.item_id}' has no `max_score`, so it takes no ratings"
    if (item.min_score or 0) <= score <= item.max_score:
        return None
    return (
        f"the score {score:g} on item '{item.item_id}' is outside its range of "
        f"{item.min_score or 0:g} to {item.max_score:g}"
    )
