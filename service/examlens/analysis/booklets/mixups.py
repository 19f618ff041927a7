"""Finds answer sheets that were probably recorded under the wrong booklet.

Each sheet is rescored with the keys of alternative booklets of the same length. A "new hit" is an
answer that is correct only under the alternative. A sheet is reported if it has more new hits than
a binomial model of guessing allows, and its total rises by at least `MIN_GAIN`.

A position is an item's index in a printed booklet; an item index is its index in the exam.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from examlens.analysis.booklets.choice_codes import ChoiceCodes, iter_marks_by_position
from examlens.exams.exam import Booklets, Exam, build_position_table
from examlens.exams.marking import Marking
from examlens.exams.marks import parse_key, split_booklet_mark
from examlens.exams.shuffling import to_printed_choice
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.models.definitions import CORRECT
from examlens.schemas.results.summary import BookletMixup

MIN_GAIN = 0.2  # minimum rise in the total, as a proportion of the positions whose keys differ
MAX_ALTERNATIVE_BOOKLETS = 20  # per booklet, so that the cost is linear in the booklet count
_MIN_COHORT_SIZE = 1000  # lower bound in the Bonferroni correction, to limit false positives


@dataclass(frozen=True)
class _PrintedChoices:
    """Arrays of shape (booklets, positions, choices), by printed choice."""

    choice: Integers  # maps each canonical choice code to the printed choice code
    correct: Bools  # whether each printed choice is correct
    counts: Integers  # examinees per printed choice; code 0 counts the blanks
    choice_count: Integers  # (booklets, positions): number of distinct choices observed on the item


@dataclass(frozen=True)
class _AlternativeBooklets:
    """Arrays of shape (booklets, alternatives). A short row is padded with its own booklet."""

    booklet: Integers
    critical_hit_count: Integers  # smallest significant number of new hits
    differing_count: Integers  # number of positions at which the alternative accepts another choice


def find_mixups(exam: Exam, marking: Marking, choice_count: int) -> list[BookletMixup]:
    """Return the suspect sheets, largest gain first. `choice_count` is that of the exam."""
    booklets = exam.contents.booklets
    if not (booklets and booklets.attribute and booklets.by_position and choice_count):
        return []
    names = list(booklets.items)
    items = build_position_table(booklets.items.values())
    codes = ChoiceCodes.from_marking(marking)
    printed = _build_printed_choices(
        booklets, items, marking, codes, exam.contents.get_mark_counts()
    )
    alternative_booklets = _find_nearest_booklets(np.count_nonzero(items >= 0, axis=1))
    # Bonferroni: under pure guessing, at most one false positive is expected in the cohort.
    cohort_size = max(exam.contents.examinee_count, _MIN_COHORT_SIZE)
    false_positive_rate = 1 / (cohort_size * alternative_booklets.shape[1])
    # Items may use different subsets of the exam's choices, so the probability is per item.
    guess_probability = 1 / np.clip(printed.choice_count, 2, max(choice_count, 2))
    alternatives = _build_alternatives(
        alternative_booklets, printed, guess_probability, false_positive_rate
    )
    mixups, positions = [], np.arange(items.shape[1])
    chunks = exam.iter_examinee_ids(), iter_marks_by_position(exam, booklets, items)
    for ids, (examinee_indices, booklet, marks) in zip(*chunks, strict=True):
        canonical_choices = codes.table[items[booklet], marks]  # (sheets, positions)
        marked_choices = printed.choice[booklet[:, None], positions, canonical_choices]
        mixups += [
            BookletMixup(
                examinee_id=ids[examinee_indices[sheet]],
                booklet=names[booklet[sheet]],
                likely_booklet=names[alternative],
                correct=correct,
                likely_correct=likely_correct,
            )
            for sheet, alternative, correct, likely_correct in _find_suspect_sheets(
                alternatives, printed.correct, booklet, marked_choices
            )
        ]
    return sorted(
        mixups, key=lambda mixup: (mixup.correct - mixup.likely_correct, mixup.examinee_id)
    )


def _build_printed_choices(
    booklets: Booklets, items: Integers, marking: Marking, codes: ChoiceCodes, mark_counts: Integers
) -> _PrintedChoices:
    """Convert each item's key and counts from canonical to printed choices, for each booklet."""
    orders = {order for item in marking.items for order in item.booklet_choices.values()}
    codes_by_name = {name: code for code, name in enumerate(codes.names)}
    # For each order, the printed code of each canonical choice. An unobserved one gets a new code.
    printed_codes = {
        order: [
            codes_by_name.setdefault(to_printed_choice(order, name), len(codes_by_name))
            for name in codes.names
        ]
        for order in orders
    }
    choice_counts = np.zeros((len(codes.table), len(codes_by_name)), dtype=np.int64)
    is_correct = np.zeros(choice_counts.shape, dtype=bool)
    rows = np.arange(len(mark_counts))[:, None]
    choice_of_mark = codes.table[:-1]  # the last row pads the shorter booklets
    # Mark 0 is left out of the counts, since it means that the item was not presented.
    np.add.at(choice_counts, (rows, choice_of_mark[:, 1:]), mark_counts[:, 1:])
    np.logical_or.at(is_correct, (rows, choice_of_mark), marking.outcome == CORRECT)
    for item_index, item in enumerate(marking.items):
        # A key that is unobserved on its item may still be observed on another.
        if codes.compared[item_index]:
            is_correct[item_index, _get_correct_codes(item.key, codes_by_name)] = True
    is_correct &= codes.compared[:, None]
    # Initialize with the canonical order. The loop below overwrites the shuffled positions.
    choice = np.tile(np.arange(len(codes.names), dtype=np.int16), (*items.shape, 1))
    printed = _PrintedChoices(
        choice=choice,
        correct=is_correct[items],
        counts=choice_counts[items],
        choice_count=np.count_nonzero(choice_counts[:, 1:], axis=1)[items],
    )
    by_booklet = _count_choices_by_booklet(marking, codes, mark_counts, len(codes_by_name))
    for row, (name, order) in enumerate(booklets.items.items()):
        for position, item_index in enumerate(order):
            item, cell = marking.items[item_index], (row, position)
            if shuffle := item.booklet_choices.get(name):
                choice[cell] = printed_codes[shuffle]
                for table in (printed.correct, printed.counts):
                    unshuffled = table[cell][: len(codes.names)].copy()
                    table[cell] = 0
                    table[cell][choice[cell]] = unshuffled
            elif item.booklet_keys and codes.compared[item_index]:
                printed.correct[cell] = False
                printed.correct[cell][
                    _get_correct_codes(item.booklet_keys.get(name), codes_by_name)
                ] = True
                printed.counts[cell] = by_booklet.get((item_index, name), 0)
    return printed


def _get_correct_codes(key: str | None, codes_by_name: dict[str, int]) -> list[int]:
    """Return the codes of the choices that earn full credit."""
    credits = parse_key(key) if key else {}
    return [
        codes_by_name[mark]
        for mark, credit in credits.items()
        if credit == 1 and mark in codes_by_name
    ]


def _count_choices_by_booklet(
    marking: Marking, codes: ChoiceCodes, mark_counts: Integers, width: int
) -> dict[tuple[int, str], Integers]:
    """Count choices by item index and booklet, for the items with `booklet_keys`."""
    counts_by_booklet: dict[tuple[int, str], Integers] = {}
    for item_index, item in enumerate(marking.items):
        if not item.booklet_keys:
            continue
        for code, mark in enumerate(marking.marks[item_index]):
            booklet, _ = split_booklet_mark(mark)
            counts = counts_by_booklet.setdefault((item_index, booklet), np.zeros(width, np.int64))
            counts[codes.table[item_index, code]] += mark_counts[item_index, code]
    return counts_by_booklet


def _find_nearest_booklets(lengths: Integers) -> Integers:
    """Return, for each booklet, the nearest booklets of equal length in file order."""
    max_equal_length_count = int(np.bincount(lengths).max())
    alternative_count = min(MAX_ALTERNATIVE_BOOKLETS, max(max_equal_length_count - 1, 1))
    nearest = np.repeat(np.arange(len(lengths))[:, None], alternative_count, axis=1)
    for length in np.unique(lengths):
        equal_length_booklets = np.flatnonzero(lengths == length)
        for rank, booklet in enumerate(equal_length_booklets):
            # The window is centered on the booklet, and clamped to the ends of the list.
            start = max(
                min(
                    rank - alternative_count // 2,
                    len(equal_length_booklets) - alternative_count - 1,
                ),
                0,
            )
            window = equal_length_booklets[start : start + alternative_count + 1]
            nearest[booklet, : len(window) - 1] = window[window != booklet]
    return nearest


def _build_alternatives(
    alternative_booklets: Integers,
    printed: _PrintedChoices,
    guess_probability: Floats,
    false_positive_rate: float,
) -> _AlternativeBooklets:
    """Compute the critical number of new hits for each booklet and alternative.

    New hits are modeled as binomial, at the higher of the observed rate and the guessing rate.
    `bdtrc(k, n, p)` is the probability of more than k hits.
    """
    proportions = printed.counts / np.maximum(printed.counts.sum(axis=2, keepdims=True), 1)
    critical_hit_count, differing_count = (
        np.empty_like(alternative_booklets),
        np.empty_like(alternative_booklets),
    )
    for column, alternative in enumerate(alternative_booklets.T):
        newly_correct = printed.correct[alternative] & ~printed.correct
        differing_count[:, column] = trials = newly_correct.any(axis=2).sum(axis=1)
        observed_hits = (newly_correct * proportions).sum(axis=(1, 2))
        guessing_hits = (newly_correct.any(axis=2) * guess_probability).sum(axis=1)
        rate = np.minimum(np.maximum(observed_hits, guessing_hits) / np.maximum(trials, 1), 1)
        hits = np.minimum(np.arange(newly_correct.shape[1] + 1), trials[:, None])
        tail_probability = bdtrc(hits, trials[:, None], rate[:, None])
        # The tail probability decreases in k, so this count is the first k that is significant.
        max_null_hits = (tail_probability > false_positive_rate).sum(axis=1)
        critical_hit_count[:, column] = max_null_hits + 1
    return _AlternativeBooklets(alternative_booklets, critical_hit_count, differing_count)


def _find_suspect_sheets(
    alternatives: _AlternativeBooklets, correct: Bools, booklet: Integers, marked_choices: Integers
) -> list[tuple[int, int, int, int]]:
    """Return (sheet index, likely booklet, recorded total, likely total) for each suspect sheet."""
    # These are `correct[booklet, position, filled_in]`, by flat index because that is faster.
    cells = np.arange(correct.shape[1]) * correct.shape[2] + marked_choices
    alternative_booklets = alternatives.booklet[booklet]
    hits = correct.take(booklet[:, None] * correct[0].size + cells)
    alternative_hits = correct.take(
        alternative_booklets[..., None] * correct[0].size + cells[:, None]
    )
    recorded_total, alternative_totals = hits.sum(axis=1), alternative_hits.sum(axis=2)
    new_hits = (alternative_hits & ~hits[:, None]).sum(axis=2)
    gains = alternative_totals - recorded_total[:, None]
    is_significant = new_hits >= alternatives.critical_hit_count[booklet]
    is_large = gains >= MIN_GAIN * alternatives.differing_count[booklet]
    gains = np.where(is_significant & is_large, gains, 0)
    best = gains.argmax(axis=1)
    return [
        (
            sheet,
            int(alternative_booklets[sheet, best[sheet]]),
            int(recorded_total[sheet]),
            int(alternative_totals[sheet, best[sheet]]),
        )
        for sheet in np.flatnonzero(gains.any(axis=1)).tolist()
    ]
