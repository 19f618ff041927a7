"""Infers each item's number of choices from the marks, since no file states it."""

from collections.abc import Sequence

import numpy as np

from examlens.exams.marking import Marking
from examlens.exams.marks import is_letter_set, split_booklet_mark
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.models.definitions import CORRECT, WRONG
from examlens.psychometrics.models.priors import DEFAULT_CHOICE_COUNT

MAX_RECORDING_ERROR_PROPORTION = (
    0.01  # of an item's wrong answers; a rarer mark is a recording error
)
MIN_WRONG_ANSWERS = 50  # with fewer, a distractor may have no responses at random


def count_choices(marking: Marking, mark_counts: Integers, choices: Sequence[str]) -> Integers:
    """`mark_counts` is (items, marks), and `choices` are the whole exam's, in order."""
    wrong_counts = mark_counts * (marking.outcome == WRONG)
    wrong_totals = wrong_counts.sum(axis=1)
    offered = (wrong_counts > MAX_RECORDING_ERROR_PROPORTION * wrong_totals[:, None]) | (
        marking.outcome == CORRECT
    )
    choice_indices = {choice: index for index, choice in enumerate(choices)}
    counts = np.full(len(offered), DEFAULT_CHOICE_COUNT)
    is_choice_item = np.array([item.kind == "choice" for item in marking.items], dtype=bool)
    for item in np.flatnonzero(is_choice_item):
        codes = np.flatnonzero(offered[item, : len(marking.marks[item])]).tolist()
        marks = {split_booklet_mark(marking.marks[item][code])[1] for code in codes}
        # If A, B and D were marked, C was printed too, although no examinee chose it.
        positions = [choice_indices[mark] for mark in marks if mark in choice_indices]
        span = max(positions) - min(positions) + 1 if positions else 0
        counts[item] = max(span, len(positions) + sum(map(is_letter_set, marks)), 2)
    has_evidence = is_choice_item & (wrong_totals >= MIN_WRONG_ANSWERS)
    # An item with few wrong answers gets at least the exam's median number of choices.
    median_count = int(np.median(counts[has_evidence])) if has_evidence.any() else len(choices)
    counts[is_choice_item & ~has_evidence] = np.maximum(
        counts[is_choice_item & ~has_evidence], median_count
    )
    return counts
