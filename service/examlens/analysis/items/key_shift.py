"""Detects a key that is shifted by one or two rows in the items file.

On most items the key is the modal answer. Under a shift, the modal answer is a neighboring item's
key on consecutive items. The test needs no scores, so it works on small samples.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from examlens.exams.marking import Marking
from examlens.exams.scheme import Item
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.models.definitions import CORRECT, WRONG

OFFSETS = (1, -1, 2, -2)
FALSE_POSITIVE_RATE = 0.001  # for an exam
# The odds that a distractor is significantly more frequent than a correct key, on a hard exam.
MODAL_DISTRACTOR_ODDS = 0.4
_CRITICAL_Z = 1.645  # for the difference of two counts


@dataclass(frozen=True)
class KeyShift:
    items: list[int]  # indices in the exam
    offset: int  # an item's true key is this many rows further down


class _Run(NamedTuple):
    """Consecutive items, with the sum of their votes."""

    vote_sum: int
    first: int
    last: int


def find_key_shift(marking: Marking, mark_counts: Integers, choice_count: int) -> KeyShift | None:
    """Find a shifted run of keys. `mark_counts` is (items, marks), in the order of the items
    file."""
    item_indices = np.flatnonzero([_is_plain_choice(item) for item in marking.items])
    if len(item_indices) < 2:
        return None
    common_marks = slice(len(marking.marks[item_indices[0]]))
    outcome = marking.outcome[item_indices, common_marks]
    keys = outcome == CORRECT
    answer_counts = mark_counts[item_indices, common_marks] * (outcome >= WRONG)
    runs = {
        offset: _find_max_run(_compute_votes(answer_counts, keys, offset)) for offset in OFFSETS
    }
    offset = max(OFFSETS, key=lambda candidate: runs[candidate].vote_sum)
    vote_sum, first, last = runs[offset]
    # Under a correct key the votes are a random walk with negative drift, which rises by `vote_sum`
    # from any one start with probability odds^vote_sum (the gambler's ruin).
    odds = MODAL_DISTRACTOR_ODDS / max(choice_count - 1, 1)
    if len(item_indices) * len(OFFSETS) * math.pow(odds, vote_sum) > FALSE_POSITIVE_RATE:
        return None
    return KeyShift(item_indices[first : last + 1].tolist(), offset)


def _is_plain_choice(item: Item) -> bool:
    """Test for an item with the common list of marks, to which another item's key can apply."""
    return (
        item.kind == "choice"
        and item.key is not None
        and not (item.booklet_keys or item.has_partial_credit)
    )


def _compute_votes(answer_counts: Integers, keys: Bools, offset: int) -> Integers:
    """Return, per item, 1 if the answers favor the shifted key, −1 if the stated key, or else 0."""
    shifted_keys = np.roll(keys, -offset, axis=0)
    key_count, shifted_count = (
        (answer_counts * keys).max(axis=1),
        (answer_counts * shifted_keys).max(axis=1),
    )
    favors_shift = (shifted_count == answer_counts.max(axis=1)) & (
        shifted_count - key_count > _CRITICAL_Z * np.sqrt(shifted_count + key_count)
    )
    differs = (keys != shifted_keys).any(axis=1) & answer_counts.any(axis=1)
    votes: Integers = (
        np.where(favors_shift, 1, np.where(key_count >= shifted_count, -1, 0)) * differs
    )
    return votes


def _find_max_run(votes: Integers) -> _Run:
    """Find the run of consecutive `votes` with the maximum sum."""
    sums = np.concatenate([[0], votes.cumsum()])
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    start = stop - int(sums[stop::-1].argmin())
    return _Run(vote_sum=int(sums[stop] - sums[start]), first=start, last=stop - 1)
