"""Matches the ratings to their items, and checks them against those items' scales."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from examlens.core.json_parsing import validate_document
from examlens.core.limits import Limits
from examlens.exams.coding import to_shared_mark
from examlens.exams.ratings import find_score_error
from examlens.exams.scheme import Item
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import ROW
from examlens.ingest.item_files.items_file import ItemIndex
from examlens.ingest.ratings.ratings_file import (
    EXAMINEE,
    ITEM,
    RATER,
    SCORE,
    RatingsFile,
    find_blank_rows,
    find_coded_rows,
    parse_scores,
)
from examlens.ingest.suggestions import UNANSWERED, suggest_codes

# Columns that are added to the file's. No attribute's name starts with a space.
ITEM_INDEX, VALUE, _IS_BLANK, _IS_ABSENT = " item", " value", " blank", " absent"
_MAX_SCORE = 1000
_MIN_RATINGS_FOR_GAP = 20


@dataclass(frozen=True)
class RatedItems:
    items: list[Item]
    rows: pl.DataFrame  # with `ITEM_INDEX` into `items`, and `VALUE`, which is null for a blank


def select_unrated_items(file: RatingsFile, items: list[Item]) -> list[Item]:
    index = ItemIndex([item.item_id for item in items])
    rated_indices = set(map(index.get, file.rows[ITEM].unique()))
    return [item for item_index, item in enumerate(items) if item_index not in rated_indices]


def match_items(
    file: RatingsFile, declared_items: list[Item], options: Options, limits: Limits
) -> RatedItems:
    """If `declared_items` has any of the file's items, it must have them all."""
    items, item_indices = _find_items(file, declared_items, limits)
    rows = file.rows.with_columns(
        item_indices.alias(ITEM_INDEX),
        parse_scores(file).alias(VALUE),
        find_blank_rows(file, options).alias(_IS_BLANK),
        find_coded_rows(file, options.codes.not_presented).alias(_IS_ABSENT),
    )
    # As on any rated item, a code that lies within the declared range is a score.
    maximums = pl.Series([item.max_score or -math.inf for item in items]).gather(item_indices)
    is_score = pl.col(VALUE).is_between(0, pl.lit(maximums)).fill_null(False)
    rows = rows.with_columns(pl.col(_IS_BLANK, _IS_ABSENT) & ~is_score).filter(~pl.col(_IS_ABSENT))
    is_blank = pl.col(_IS_BLANK)
    _reject_scores(file, rows.filter(~is_blank & pl.col(VALUE).is_null()), "this is not a number")
    rows = rows.with_columns(pl.when(~is_blank).then(VALUE).alias(VALUE))
    rated = rows.filter(pl.col(VALUE).is_not_null())
    file.reject_rows(
        rated.filter(pl.col(RATER).is_null()), RATER, "`rater_id` is empty; fill it in"
    )
    keys = pl.struct(EXAMINEE, ITEM_INDEX, RATER)
    message = "duplicate rating: this rater has already rated this examinee on this item; keep one"
    file.reject_rows(rated.filter(~keys.is_first_distinct()), RATER, message)
    if rated.is_empty():
        raise file.table.part.build_error("the file has no score")
    rows_by_item = rated.select(ROW, SCORE, VALUE, ITEM_INDEX).partition_by(
        ITEM_INDEX, as_dict=True
    )
    items = [
        _resolve_scale(file, item, rows_by_item.get((index,), rated.clear()))
        for index, item in enumerate(items)
    ]
    file.table.part.faults.raise_if_any()
    return RatedItems(items, _merge_blanks(rows, rated))


def _find_items(
    file: RatingsFile, declared_items: list[Item], limits: Limits
) -> tuple[list[Item], pl.Series]:
    """Return the file's items, and each row's index into them."""
    first_rows = file.rows.unique(ITEM, keep="first", maintain_order=True)
    if first_rows.height > limits.max_items:
        message = f"there are more items than the limit of {limits.max_items:,}"
        raise file.table.part.build_error(message)
    spellings, candidates = first_rows[ITEM], declared_items
    index = ItemIndex([item.item_id for item in candidates])
    if all(index.get(spelling) is None for spelling in spellings):
        item_ids = {ItemIndex.normalize_id(name): name for name in spellings.reverse()}
        candidates = [
            validate_document(Item, {"item_id": name}, "ratings")
            for name in sorted(item_ids.values())
        ]
        index = ItemIndex([item.item_id for item in candidates])
    matches = pl.Series([index.get(spelling) for spelling in spellings], dtype=pl.Int32)
    message = "the items file has no such item; add it there, or correct its id"
    file.reject_rows(first_rows.filter(matches.is_null()), ITEM, message)
    file.table.part.faults.raise_if_any()
    is_keyed = pl.Series([candidates[match].kind not in (None, "rated") for match in matches])
    message = "this item has a key, so it takes no ratings; remove the key, and give it `max_score`"
    file.reject_rows(first_rows.filter(is_keyed), ITEM, message)
    file.table.part.faults.raise_if_any()
    items = [candidates[match] for match in matches.unique().sort()]
    return items, file.rows[ITEM].replace_strict(spellings, matches.rank("dense") - 1)


def _resolve_scale(file: RatingsFile, item: Item, rows: pl.DataFrame) -> Item:
    """Check the scores in `rows`. An item without `max_score` takes its highest, rounded up."""
    levels = np.unique(rows[VALUE].to_numpy())
    if not item.max_score:
        gaps, highest = np.diff(levels), float(levels.max(initial=1))
        is_outlier = (
            rows.height >= _MIN_RATINGS_FOR_GAP
            and len(levels) > 2
            and gaps[-1] > 2 * gaps[:-1].max()
            and highest >= 1.5 * levels[-2]
        )
        if is_outlier:
            message = (
                f"the other scores of item '{item.item_id}' are at most {levels[-2]:g}, so this "
                "may be a typing error or a code; if it is a score, give the item its `max_score` "
                "in the items file"
            )
            _reject_scores(file, rows.filter(pl.col(VALUE) == highest), message)
        fields = item.model_dump() | {"max_score": min(max(math.ceil(highest), 1), _MAX_SCORE)}
        item = validate_document(Item, fields, "items")
    for score in [*levels[:1].tolist(), *levels[1:][-1:].tolist()]:
        if error := find_score_error(item, score):
            _reject_scores(file, rows.filter(pl.col(VALUE) == score), error)
    return item


def _reject_scores(file: RatingsFile, rows: pl.DataFrame, problem: str) -> None:
    """Add one fault for each distinct spelling."""
    message = f"{problem}. Correct it, or declare it in `codes` as blank or not_presented"
    for row in rows.unique(SCORE, keep="first", maintain_order=True).head(10).iter_slices(1):
        patches = suggest_codes(to_shared_mark(row[SCORE][0]), UNANSWERED)
        file.reject_rows(row, SCORE, message, patches)


def _merge_blanks(rows: pl.DataFrame, rated: pl.DataFrame) -> pl.DataFrame:
    """A row without a score is a pending rating if its script has another, and else a blank."""
    script = [EXAMINEE, ITEM_INDEX]
    blanks = rows.filter(pl.col(VALUE).is_null()).unique(script, keep="first")
    blanks = blanks.join(rated.select(script), on=script, how="anti")
    return pl.concat([rated, blanks.with_columns(pl.lit(None, pl.String).alias(RATER))])
