"""Finds the pairs of examinees whose answers are significantly similar."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from examlens.analysis.planning.plan import Plan
from examlens.analysis.similarity.compared_items import ComparedItems
from examlens.core.errors import build_field_error
from examlens.core.progress import Progress
from examlens.exams.exam import Exam
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.similarity.choice_curves import compute_ability_levels
from examlens.psychometrics.similarity.cohort import fit_cohort
from examlens.psychometrics.similarity.pair_statistics import (
    PairStatistics,
    compute_pair_statistics,
)
from examlens.psychometrics.similarity.response_style import ResponseStyleModel
from examlens.psychometrics.similarity.scan import PairScan, compute_critical_z, count_pairs

MAX_PAIRS = 10_000
MAX_COMPARISONS = 500_000_000_000  # pairs × items: all pairs of 100,000 examinees on 100 items
# Each round retests the pairs of newly listed examinees, at this proportion of `error_rate`.
_FOLLOW_UP_ROUNDS, _FOLLOW_UP_PROPORTION = 2, 0.2
_STAGE = "similarity"
_MAX_BATCH_OUTCOMES = 200_000  # pairs × items × choices²


@dataclass(frozen=True)
class FlaggedPair:
    examinees: tuple[int, int]  # indices in the exam, lower first
    p_value: float  # of this pair alone
    adjusted_p_value: float  # corrected for the pairs screened, or for those of a follow-up round
    compared_count: int  # items that both answered
    identical_count: int
    expected_identical: float
    identical_wrong_count: int
    expected_identical_wrong: float


@dataclass(frozen=True)
class ScreenOutput:
    pairs: list[FlaggedPair]  # most significant first; at most MAX_PAIRS are kept
    flagged_count: int  # significant pairs among the MAX_CANDIDATES most similar, before truncation
    screened_pair_count: int
    screened: Bools  # (examinees,)
    item_count: int  # items used


def check_size(group_sizes: Integers, item_count: int, within: str | None) -> None:
    """Reject a screen that needs more than `MAX_COMPARISONS` comparisons."""
    pair_count, max_pair_count = count_pairs(group_sizes), MAX_COMPARISONS // max(item_count, 1)
    if pair_count > max_pair_count:
        advice = (
            f"set `within` to an attribute with smaller groups than '{within}'"
            if within
            else "set `within` to an attribute such as the centre or the room"
        )
        message = (
            f"there are {pair_count:,} pairs to compare, and the limit on {item_count:,} items is"
        )
        raise build_field_error("similarity.within", f"{message} {max_pair_count:,}; {advice}")


def screen_exam(
    exam: Exam, plan: Plan, group: Integers | None, error_rate: float, progress: Progress
) -> ScreenOutput:
    """Screen the pairs within each `group` index; -1 is excluded, and None compares all pairs.

    `error_rate` bounds the probability of listing any pair without copying (Bonferroni).
    """
    progress(_STAGE, 0)
    examinee_count = exam.contents.examinee_count
    items = ComparedItems.from_plan(plan, exam.contents.get_mark_counts())
    item_count = len(set(items.indices))
    if not item_count:
        return ScreenOutput([], 0, 0, np.zeros(examinee_count, dtype=bool), 0)
    answers, choices = items.load_answers(exam), items.get_choices()
    group = np.zeros(examinee_count, dtype=np.intp) if group is None else group
    answered = answers.count_by_examinee(1) > 0
    screened = answered & (group >= 0)
    members, sizes = _sort_by_group(group, screened)
    if not (pair_count := count_pairs(sizes)):
        return ScreenOutput([], 0, 0, screened, item_count)

    # Examinees without a group come last, and are used only to fit the curves.
    examinee_indices = np.concatenate([members, np.flatnonzero(answered & ~screened)])
    answers = answers.take(examinee_indices)
    level = compute_ability_levels(answers, choices)
    curves, factors = fit_cohort(answers, choices, level)
    # The scan uses a normal approximation, whose tail is lighter than the exact one. So a pair that
    # it does not find significant needs no exact test.
    scan = PairScan(curves, answers, level, compute_critical_z(error_rate, sizes))
    candidates = scan.find_candidates(
        sizes, lambda fraction: progress(_STAGE, 0.2 + 0.6 * fraction)
    ).pairs

    layouts, booklet = items.get_booklet_layouts(exam)
    booklet = booklet[examinee_indices]
    style_model = ResponseStyleModel(
        curves, np.vstack([items.get_subject_matrix(), factors]), layouts
    )
    tested: list[tuple[float, FlaggedPair]] = []
    batch_size = max(_MAX_BATCH_OUTCOMES // (choices.offered.size * choices.offered.shape[1]), 1)
    for start in range(0, len(candidates), batch_size):
        progress(_STAGE, 0.8 + 0.2 * start / len(candidates))
        pairs = candidates[start : start + batch_size]
        statistics = compute_pair_statistics(
            pairs, answers, style_model, level=level, booklet=booklet
        )
        tested += _iter_tested_pairs(examinee_indices[pairs], statistics, pair_count, error_rate)
    partner_counts = np.bincount(group[screened], minlength=group.max() + 1)[group] - 1
    significant = _select_significant_pairs(tested, partner_counts, error_rate)
    significant.sort(key=lambda entry: (entry[0], entry[1].examinees))
    listed_pairs = [pair for _, pair in significant[:MAX_PAIRS]]
    return ScreenOutput(listed_pairs, len(significant), pair_count, screened, item_count)


def _sort_by_group(group: Integers, screened: Bools) -> tuple[Integers, Integers]:
    """Return the examinee indices sorted by group, smallest group first, and the group sizes."""
    members = np.flatnonzero(screened)
    _, group_index, sizes = np.unique(group[members], return_inverse=True, return_counts=True)
    return members[np.lexsort((group_index, sizes[group_index]))], np.sort(sizes)


def _select_significant_pairs(
    tested: list[tuple[float, FlaggedPair]], partner_counts: Integers, error_rate: float
) -> list[tuple[float, FlaggedPair]]:
    """Select the pairs that are significant among all pairs, or in a follow-up round.

    A round tests only the pairs of the examinees whom the previous one listed, so it corrects for
    far fewer. It runs only after a pair is listed, which leaves the error rate of an exam without
    copying unchanged (serial gatekeeping).
    """
    latest = [entry for entry in tested if entry[1].adjusted_p_value <= error_rate]
    significant = {entry[1].examinees: entry for entry in latest}
    followed_up: set[int] = set()
    for _ in range(_FOLLOW_UP_ROUNDS):
        gate_p_values: dict[int, float] = {}  # the least adjusted p-value of each new examinee
        for _, pair in latest:
            for examinee in set(pair.examinees) - followed_up:
                gate_p_values[examinee] = min(gate_p_values.get(examinee, 1), pair.adjusted_p_value)
        followed_up.update(gate_p_values)
        factor = int(partner_counts[list(gate_p_values)].sum()) / _FOLLOW_UP_PROPORTION
        latest = []
        for log_p, pair in tested:
            gate_p_value = min(gate_p_values.get(examinee, 1) for examinee in pair.examinees)
            adjusted_p_value = max(gate_p_value, pair.p_value * factor)
            if adjusted_p_value <= error_rate and pair.examinees not in significant:
                latest.append((log_p, replace(pair, adjusted_p_value=adjusted_p_value)))
                significant[pair.examinees] = latest[-1]
    return list(significant.values())


def _iter_tested_pairs(
    pairs: Integers, statistics: PairStatistics, pair_count: int, error_rate: float
) -> Iterator[tuple[float, FlaggedPair]]:
    """Yield (log p, pair) for each pair that is significant before correction. The log orders
    p-values that underflow to 0."""
    for row in np.flatnonzero(np.exp(statistics.log_p) <= error_rate):
        log_p = float(statistics.log_p[row])
        pair = FlaggedPair(
            examinees=(int(pairs[row, 0]), int(pairs[row, 1])),
            p_value=math.exp(log_p),
            adjusted_p_value=math.exp(log_p) * pair_count,
            compared_count=int(statistics.compared[row]),
            identical_count=int(statistics.identical[row]),
            expected_identical=float(statistics.expected_identical[row]),
            identical_wrong_count=int(statistics.identical_wrong[row]),
            expected_identical_wrong=float(statistics.expected_identical_wrong[row]),
        )
        yield log_p, pair
