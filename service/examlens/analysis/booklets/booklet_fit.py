"""Detects booklets whose responses do not fit their key.

A low score is no evidence, since a booklet may be harder or its examinees less proficient. Under a
wrong key, the true answer is counted as one distractor. An item therefore misfits in a booklet if a
distractor is more frequent than the key, has a larger proportion of the wrong answers than in other
booklets, and is not chosen by lower-scoring examinees than the key is.
"""

from dataclasses import dataclass

import numpy as np

from examlens.analysis.booklets.choice_codes import ChoiceCodes, iter_marks_by_position
from examlens.exams.exam import Booklets, Exam, build_position_table
from examlens.exams.marking import Marking
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.models.definitions import CORRECT
from examlens.schemas.results.summary import Caution

# A booklet is reported if at least this count and this proportion of its items misfit. Fewer
# misfitting items are covered by the item flags.
MIN_MISFITTING_ITEMS, MIN_MISFITTING_PROPORTION = 3, 0.1
_CRITICAL_Z = 2.5  # a difference is significant above this many standard errors
_MIN_EXCESS = 0.15  # minimum excess of a distractor's proportion over that in other booklets
_DEFAULT_BASELINE_PROPORTION = 0.5  # for an item with no wrong answers in any other booklet


@dataclass(frozen=True)
class _ChoiceStatistics:
    """Arrays of shape (booklets, positions, choices). The last choice pools all correct answers.

    An examinee's rest score is the number of correct answers on the other items.
    """

    count: Floats
    rest: Floats  # the sum of the rest scores of those who marked the choice
    rest_squared: Floats  # the sum of their squares


def find_misfitting_booklets(exam: Exam, marking: Marking) -> list[Caution]:
    booklets = exam.contents.booklets
    if not (booklets and booklets.attribute and len(booklets.items) > 1):
        return []
    items, codes = build_position_table(booklets.items.values()), ChoiceCodes.from_marking(marking)
    # `items` is -1 past a booklet's end, which indexes the trailing False of these arrays.
    has_choice_key = np.array([*(bool(item.choice_keys) for item in marking.items), False])
    testable_mask = (codes.compared & has_choice_key)[items]
    if not testable_mask.any():
        return []
    has_booklet_keys = np.array([*(bool(item.booklet_keys) for item in marking.items), False])
    statistics = _compute_choice_statistics(exam, booklets, items, marking, codes)
    misfit_mask = _find_misfitting_items(statistics, items, has_booklet_keys[items]) & testable_mask
    warnings = []
    for row, name in enumerate(booklets.items):
        item_indices, testable_count = items[row, misfit_mask[row]], int(testable_mask[row].sum())
        if len(item_indices) >= max(
            MIN_MISFITTING_ITEMS, MIN_MISFITTING_PROPORTION * testable_count
        ):
            message = (
                f"The sheets of booklet {name} do not fit its key: on {len(item_indices)} of "
                f"{testable_count} "
                f"items they agree on another choice. Check its keys, and its order "
                "of items and choices."
            )
            item_ids = [marking.items[item_index].item_id for item_index in item_indices]
            warnings.append(Caution(code="booklet_key_misfit", message=message, item_ids=item_ids))
    return warnings


def _compute_choice_statistics(
    exam: Exam, booklets: Booklets, items: Integers, marking: Marking, codes: ChoiceCodes
) -> _ChoiceStatistics:
    """Count each booklet's answers by position and choice, excluding blanks (code 0)."""
    width = len(codes.names) + 1  # the extra choice takes the correct answers
    sums = np.zeros((3, items.size * width))
    for _, booklet, marks in iter_marks_by_position(exam, booklets, items):
        item = items[booklet]
        is_correct = (marking.outcome[item, marks] == CORRECT) & codes.compared[item]
        choice = np.where(is_correct, width - 1, codes.table[item, marks])
        # The flat index of [booklet, position, choice].
        cells = (booklet[:, None] * items.shape[1] + np.arange(items.shape[1])) * width + choice
        rest = (is_correct.sum(axis=1, keepdims=True) - is_correct).astype(float)
        for power, table in enumerate(sums):  # rest⁰, rest¹ and rest²: one per field
            np.add.at(table, cells.ravel(), rest.ravel() ** power)
    return _ChoiceStatistics(*sums.reshape(3, *items.shape, width)[..., 1:])


def _find_misfitting_items(
    statistics: _ChoiceStatistics, items: Integers, has_booklet_keys: Bools
) -> Bools:
    """Return a (booklets, positions) mask of the items that meet all three misfit criteria.

    The modal distractor is compared with the key by a sign test, whose variance is the sum of the
    two counts. Its proportion of the wrong answers is compared with that in other booklets as a
    difference of two proportions, each with its largest possible variance, 0.25/n.
    """
    wrong = statistics.count[..., :-1]
    if not wrong.size:
        return np.zeros(items.shape, dtype=bool)
    distractor = wrong.argmax(axis=2)[..., None]
    key_count, distractor_count = statistics.count[..., -1], wrong.max(axis=2)
    exceeds_key = distractor_count - key_count > _CRITICAL_Z * np.sqrt(distractor_count + key_count)
    # An item with a key for each booklet has unknown choice orders. Sorting by frequency aligns the
    # booklets' modal distractors at index 0.
    aligned = np.where(has_booklet_keys[..., None], -np.sort(-wrong, axis=2), wrong)
    pooled = np.zeros((items.max() + 2, wrong.shape[2]))  # by item, with a row for -1
    np.add.at(pooled, items, aligned)
    other_booklet_counts = pooled[items] - aligned
    other_distractor_count = _take_choice(
        other_booklet_counts, np.where(has_booklet_keys[..., None], 0, distractor)
    )
    wrong_count, other_wrong_count = (
        np.maximum(wrong.sum(axis=2), 1),
        other_booklet_counts.sum(axis=2),
    )
    baseline_proportion = np.where(
        other_wrong_count > 0,
        other_distractor_count / np.maximum(other_wrong_count, 1),
        _DEFAULT_BASELINE_PROPORTION,
    )
    error = np.sqrt(
        0.25 / wrong_count
        + np.where(other_wrong_count > 0, 0.25 / np.maximum(other_wrong_count, 1), 0)
    )
    excess = distractor_count / wrong_count - baseline_proportion
    exceeds_baseline = excess > np.maximum(_MIN_EXCESS, _CRITICAL_Z * error)
    misfit_mask: Bools = (
        exceeds_key & exceeds_baseline & ~_has_higher_key_rest_score(statistics, distractor)
    )
    return misfit_mask


def _has_higher_key_rest_score(statistics: _ChoiceStatistics, distractor: Integers) -> Bools:
    """Test where the mean rest score is higher for the key than for `distractor`.

    This is a z-test of two means, with the variance taken from all who answered.
    """
    key_count = np.maximum(statistics.count[..., -1], 1)
    distractor_count = np.maximum(_take_choice(statistics.count, distractor), 1)
    answered_count = np.maximum(statistics.count.sum(axis=2), 1)
    variance = (
        statistics.rest_squared.sum(axis=2) / answered_count
        - (statistics.rest.sum(axis=2) / answered_count) ** 2
    )
    mean_difference = (
        statistics.rest[..., -1] / key_count
        - _take_choice(statistics.rest, distractor) / distractor_count
    )
    is_higher: Bools = mean_difference > _CRITICAL_Z * np.sqrt(
        np.maximum(variance, 0) * (1 / key_count + 1 / distractor_count)
    )
    return is_higher


def _take_choice(table: Floats, choice: Integers) -> Floats:
    """Return the entry of `table` at `choice` for each booklet and position."""
    return np.take_along_axis(table, choice, axis=2)[..., 0]
