"""The statistics of each answer that examinees gave to an item."""

from dataclasses import dataclass

import numpy as np

from examlens.core.documents import to_finite
from examlens.exams.marking import Marking
from examlens.exams.marks import split_booklet_mark
from examlens.psychometrics.classical.item_statistics import Bands, RestMoments
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.contingency import sum_by_index
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.schemas.results.items import Choice

MAX_LISTED_ANSWERS = 10  # for a numeric or text item
DECIMALS = 10  # further decimals of a correlation depend on the order of summation
OPEN_KINDS = ("numeric", "text")


@dataclass(frozen=True)
class ItemChoices:
    choices: list[Choice]
    other_proportion: float | None  # proportion of unlisted answers, for a numeric or text item


def describe_choices(
    marking: Marking, table: LevelTable, moments: RestMoments, bands: Bands
) -> list[ItemChoices]:
    outcome = marking.outcome[table.item, table.mark]
    answered = outcome >= WRONG
    row_counts = table.sum_by_row(table.examinees)
    presented = table.sum_by_item(row_counts)
    pool, booklets = get_booklet_pools(marking, table, answered)
    pool_count = table.item_count + len(booklets)
    # A blank has no booklet, so a booklet's proportions are among those who answered.
    pool_totals = np.append(
        presented, sum_by_index(pool, row_counts, pool_count)[table.item_count :]
    )
    all_rows = np.ones(len(pool), dtype=bool)
    band_totals = bands.pool_counts(all_rows, pool, pool_count)
    band_totals[: table.item_count] = bands.pool_counts(all_rows, table.item, table.item_count)

    is_listed = _select_listed_rows(marking, table, row_counts, outcome) & (pool_totals[pool] > 0)
    rows = np.flatnonzero(is_listed)
    correlations = moments.compute_point_biserials(answered, pool, pool_count).round(DECIMALS)
    traces = bands.compute_traces(table.item[rows], bands.counts[rows], band_totals[pool[rows]])
    choices: list[list[Choice]] = [[] for _ in marking.items]
    for row, trace in zip(rows.tolist(), traces, strict=True):
        item_index = table.item[row]
        booklet = booklets.get(pool[row])
        mark = marking.marks[item_index][table.mark[row]]
        choices[item_index].append(
            Choice(
                mark=split_booklet_mark(mark)[1] if booklet else mark,
                outcome="correct" if outcome[row] == CORRECT else "wrong",
                share=row_counts[row] / pool_totals[pool[row]],
                correlation=to_finite(correlations[row]),
                trace=trace,
                count=int(row_counts[row]),
                credit=table.credit[row],
                booklet=booklet,
            )
        )
    for item, item_choices in zip(marking.items, choices, strict=True):
        if item.kind in OPEN_KINDS:
            item_choices.sort(key=lambda choice: -choice.share)
    for item_index, blank in _describe_blanks(
        table, moments, bands, blank=outcome == BLANK, band_totals=band_totals
    ).items():
        choices[item_index].append(blank)
    other_proportions = safe_divide(
        table.sum_by_item(row_counts * (answered & ~is_listed)), presented
    )
    return [
        ItemChoices(item_choices, to_finite(other_proportion) if item.kind in OPEN_KINDS else None)
        for item, item_choices, other_proportion in zip(
            marking.items, choices, other_proportions, strict=True
        )
    ]


def get_booklet_pools(
    marking: Marking, table: LevelTable, answered: Bools
) -> tuple[Integers, dict[int, str]]:
    """Return each row's pool index, and the booklet name of each booklet pool.

    A pool is a set of rows that are compared: an item, with the item's index, or one booklet of an
    item with `booklet_keys`.
    """
    pool = table.item.copy()
    pool_indices: dict[tuple[int, str], int] = {}  # by item index and booklet
    has_booklet_keys = np.array([bool(item.booklet_keys) for item in marking.items])
    for row in np.flatnonzero(has_booklet_keys[table.item] & answered).tolist():
        item = int(table.item[row])
        if booklet := split_booklet_mark(marking.marks[item][table.mark[row]])[0]:
            pool[row] = pool_indices.setdefault(
                (item, booklet), table.item_count + len(pool_indices)
            )
    return pool, {pool_index: booklet for (_, booklet), pool_index in pool_indices.items()}


def _select_listed_rows(
    marking: Marking, table: LevelTable, row_counts: Floats, outcome: Integers
) -> Bools:
    """Select the rows to list: no ratings, and of free answers the most frequent and one key."""
    kinds = [item.kind for item in marking.items]
    is_selected_response = np.array([kind not in ("rated", *OPEN_KINDS) for kind in kinds])
    is_listed: Bools = (outcome >= WRONG) & is_selected_response[table.item]
    is_pooled = marking.find_pooled_marks(table.item, table.mark)
    for item in (item_index for item_index, kind in enumerate(kinds) if kind in OPEN_KINDS):
        rows = table.get_item_rows(item)
        rows = rows[(outcome[rows] >= WRONG) & (row_counts[rows] > 0) & ~is_pooled[rows]]
        rows = rows[np.argsort(-row_counts[rows], kind="stable")]
        is_listed[rows[:MAX_LISTED_ANSWERS]] = True
        is_listed[rows[outcome[rows] == CORRECT][:1]] = True
    return is_listed


def _describe_blanks(
    table: LevelTable, moments: RestMoments, bands: Bands, *, blank: Bools, band_totals: Floats
) -> dict[int, Choice]:
    """Pool each item's blanks into one `Choice`, by item index."""
    row_counts = table.sum_by_row(table.examinees)
    counts = table.sum_by_item(row_counts * blank)
    presented = table.sum_by_item(row_counts)
    correlations = moments.compute_correlation(
        blank, np.ones_like(blank), table.item, table.item_count
    )
    items = np.flatnonzero(counts)
    band_counts = bands.pool_counts(blank, table.item, table.item_count)[items]
    return {
        item: Choice(
            mark=None,
            outcome="blank",
            share=counts[item] / presented[item],
            correlation=to_finite(correlations[item].round(DECIMALS)),
            trace=trace,
            count=int(counts[item]),
            credit=0,
        )
        for item, trace in zip(
            items.tolist(),
            bands.compute_traces(items, band_counts, band_totals[items]),
            strict=True,
        )
    }
