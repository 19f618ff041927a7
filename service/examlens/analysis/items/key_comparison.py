"""Compares each item's key with the distractors that behave most like a key."""

import math
from dataclasses import dataclass

import numpy as np

from examlens.analysis.items.choices import OPEN_KINDS, get_booklet_pools
from examlens.exams.answer_pooling import MIN_COMMON_ANSWER_COUNT
from examlens.exams.marking import Marking
from examlens.exams.marks import split_booklet_mark
from examlens.psychometrics.classical.key_evidence import KeyEvidence, OptionPools
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.data.contingency import sum_by_index
from examlens.psychometrics.models.definitions import CORRECT, WRONG


@dataclass(frozen=True)
class OptionStatistics:
    """A distractor, or all correct answers pooled. `KeyEvidence` defines the fields."""

    mark: str
    count: int
    correlation: float
    top_quarter_count: int
    top_quantile_z: float
    support: float


@dataclass(frozen=True)
class KeyComparison:
    """For one item or, where booklets have their own keys, for the item in one booklet."""

    booklet: str | None
    answered_count: int
    key: OptionStatistics
    best_distractor: OptionStatistics  # the one with the highest `support`
    most_correlated_distractor: OptionStatistics  # usually the same as `best_distractor`

    @property
    def miskey_log_odds(self) -> float:
        """The approximate log odds that `best_distractor`, and not `key`, is correct."""
        return self.best_distractor.support - self.key.support

    def to_z_score(self, correlation: float) -> float:
        """Express a correlation, or a difference of two, in standard errors of a correlation."""
        return correlation * math.sqrt(self.answered_count)


def compare_keys(marking: Marking, table: LevelTable) -> list[list[KeyComparison]]:
    """Return each item's comparisons, which are empty if no distractor is a candidate key."""
    outcome = marking.outcome[table.item, table.mark]
    pool, booklets = get_booklet_pools(marking, table, outcome >= WRONG)
    row_count = len(pool)
    pool_count = table.item_count + len(booklets)
    # Each wrong row is an option with the row's index. The correct rows of a pool are merged into
    # one option, whose index is `row_count` plus the pool's index.
    options = OptionPools(
        option_index=np.where(outcome == CORRECT, row_count + pool, np.arange(row_count)),
        pool=np.append(pool, np.arange(pool_count)),
        is_answer=np.append(outcome >= WRONG, np.ones(pool_count, dtype=bool)),
        pool_count=pool_count,
    )
    evidence = KeyEvidence.from_table(table, options)

    def get_printed_mark(row: int) -> str:
        mark = marking.marks[table.item[row]][table.mark[row]]
        return split_booklet_mark(mark)[1] if pool[row] in booklets else mark

    def describe_option(option_index: int, mark: str) -> OptionStatistics:
        return OptionStatistics(
            mark=mark,
            count=int(evidence.count[option_index]),
            correlation=float(evidence.correlation[option_index]),
            top_quarter_count=int(evidence.top_quarter_count[option_index]),
            top_quantile_z=float(evidence.top_quantile_z[option_index]),
            support=float(evidence.support[option_index]),
        )

    candidate_rows = np.flatnonzero(
        _select_candidate_keys(marking, table, evidence.count[:row_count], pool)
    )
    best_rows = _find_best_row_per_pool(candidate_rows, pool, evidence.support)
    most_correlated_rows = _find_best_row_per_pool(candidate_rows, pool, evidence.correlation)
    comparisons: list[list[KeyComparison]] = [[] for _ in marking.items]
    for best_row, most_correlated_row in zip(best_rows, most_correlated_rows, strict=True):
        item = int(table.item[best_row])
        booklet = booklets.get(pool[best_row])
        key = marking.items[item].key or ""
        if booklet:
            keys = np.flatnonzero((pool == pool[best_row]) & (outcome == CORRECT))
            key = "|".join(map(get_printed_mark, keys.tolist()))
        comparisons[item].append(
            KeyComparison(
                booklet=booklet,
                answered_count=int(evidence.pool_count[best_row]),
                key=describe_option(row_count + pool[best_row], key),
                best_distractor=describe_option(best_row, get_printed_mark(best_row)),
                most_correlated_distractor=describe_option(
                    most_correlated_row, get_printed_mark(most_correlated_row)
                ),
            )
        )
    return comparisons


def _select_candidate_keys(
    marking: Marking, table: LevelTable, row_counts: Floats, pool: Integers
) -> Bools:
    """Return the mask of rows without credit, excluding ratings and rare free answers."""
    kind = np.array([item.kind or "" for item in marking.items])[table.item]
    credit = marking.credit[table.item, table.mark]
    is_free = np.isin(kind, OPEN_KINDS)
    is_candidate = (marking.outcome[table.item, table.mark] == WRONG) & (credit == 0)
    is_candidate &= (kind != "rated") & ~marking.find_pooled_marks(table.item, table.mark)
    is_candidate &= row_counts >= np.where(is_free, MIN_COMMON_ANSWER_COUNT, 1)
    # With partial credit, a single wrong answer is the lowest category of a rating scale.
    has_partial_credit = table.sum_by_item(row_counts * (credit > 0) * (credit < 1))[table.item] > 0
    is_only_distractor = sum_by_index(pool, is_candidate * 1.0, pool.max(initial=0) + 1)[pool] == 1
    candidate_mask: Bools = is_candidate & ~(has_partial_credit & is_only_distractor & ~is_free)
    return candidate_mask


def _find_best_row_per_pool(rows: Integers, pool: Integers, values: Floats) -> list[int]:
    best_first = rows[np.argsort(-values[rows].round(9), kind="stable")]
    _, first = np.unique(pool[best_first], return_index=True)
    return [int(row) for row in best_first[first]]
