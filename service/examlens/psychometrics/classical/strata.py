"""The strata within which DIF compares examinees: those of the same form and the same score."""

import math
from dataclasses import dataclass, replace

import numpy as np

from examlens.psychometrics.classical.level_table import group_by_level, renumber_codes
from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED

MAX_BANDS = 50
MIN_FORM_EXAMINEES = 48  # examinees
_EASINESS_BAND = 0.02  # in proportion correct
_CODES = np.arange(CORRECT + 1)


@dataclass(frozen=True)
class Matching:
    """What examinees are matched on. Each array has an entry for each examinee."""

    form: Integers
    total: Floats
    possible: Integers
    # Only for omission: the items left blank, and the items presented.
    blanks: Integers | None = None
    lengths: Integers | None = None

    def with_blanks(self, outcomes: CodeMatrix) -> Matching:
        blanks = outcomes.count_by_examinee(BLANK, BLANK)
        return replace(self, blanks=blanks, lengths=outcomes.count_by_examinee(BLANK))

    def take(self, indices: Integers) -> Matching:
        columns = {
            name: column[indices] for name, column in vars(self).items() if column is not None
        }
        return Matching(**columns)

    def add_item(self, credit: Floats, weight: Integers, blank: Bools) -> Matching:
        """Add an item, given each examinee's `credit`, `weight` and `blank` on it."""
        extended = replace(
            self, total=self.total + credit * weight, possible=self.possible + weight
        )
        if self.blanks is None or self.lengths is None:
            return extended
        return replace(extended, blanks=self.blanks + blank, lengths=self.lengths + 1)

    def find_unique(self) -> tuple[Matching, Integers]:
        """Find the unique entries, and each examinee's index among them."""
        steps = self._compute_steps_per_point()
        level = np.rint(self.total * steps).astype(np.intp)
        index: Integers = np.zeros(len(level), dtype=np.intp)
        for column in (self.form, self.possible, level, self.blanks, self.lengths):
            if column is not None:
                index = _index_pairs(index, renumber_codes(column - column.min()))
        representatives = np.zeros(index.max() + 1, dtype=np.intp)
        representatives[index] = np.arange(len(index))
        return replace(self, total=level / steps).take(representatives), index

    def assign_strata(self) -> Integers:
        if self.blanks is None or self.lengths is None:
            steps = self._compute_steps_per_point()
            level = group_by_level(np.rint(self.total * steps) / steps, self.possible)
            return _index_pairs(self.form, level)
        # A blank reflects both propensity and proficiency, so proportion correct must match too.
        bands = min(self.lengths.max(), MAX_BANDS) / np.maximum([self.lengths, self.possible], 1)
        blank, correct = np.rint(bands * np.array([self.blanks, self.total]))
        return _index_pairs(
            self.form, renumber_codes((blank * (MAX_BANDS + 1) + correct).astype(np.intp))
        )

    def _compute_steps_per_point(self) -> int:
        """Choose the rounding of totals, without which fine marks give singleton strata."""
        return max(math.ceil(MAX_BANDS / max(int(self.possible.max()), 1)), 2)


def _index_pairs(form: Integers, level: Integers) -> Integers:
    """Index the distinct pairs of `form` and `level`."""
    if not form.any():
        return level
    codes = form * (level.max() + 1) + level
    if codes.max() < len(codes):
        return renumber_codes(codes)
    strata: Integers = np.unique(codes, return_inverse=True)[1]
    return strata


def assign_form_indices(outcomes: CodeMatrix) -> Integers:
    """Index the sets of presented items, since scores are comparable only within a set.

    Rare sets are too small for a comparison, so they are pooled by difficulty.
    """
    items, examinees = outcomes.shape
    if outcomes.nonzero_count == items * examinees:
        return np.zeros(examinees, dtype=np.intp)
    # Each set is hashed as a sum of random 64-bit numbers.
    tags = np.random.default_rng(0).integers(2**64, size=(items, 1), dtype=np.uint64)
    fingerprints = outcomes.sum_by_examinee(tags * (_CODES != NOT_PRESENTED))
    _, form, sizes = np.unique(fingerprints, return_inverse=True, return_counts=True)
    if len(rare := np.flatnonzero(sizes[form] < MIN_FORM_EXAMINEES)):
        band = np.rint(_compute_easiness(outcomes)[rare] / _EASINESS_BAND).astype(np.intp)
        form[rare] = len(sizes) + band - band.min()
    return form


def _compute_easiness(outcomes: CodeMatrix) -> Floats:
    """Compute the mean easiness of each examinee's items.

    An item's easiness is its proportion correct, less its examinees' overall proportion correct.
    """
    lengths = outcomes.count_by_examinee(BLANK)
    proportion = safe_divide(outcomes.count_by_examinee(CORRECT, CORRECT), lengths, otherwise=0)
    code_counts = outcomes.count_codes(len(_CODES))
    single_group = np.zeros(len(proportion), dtype=np.intp)
    expected = outcomes.count_by_group(len(_CODES), single_group, 1, proportion).sum(axis=(1, 2))
    easiness = safe_divide(
        code_counts[:, CORRECT] - expected, code_counts[:, BLANK:].sum(axis=1), otherwise=0
    )
    total = outcomes.sum_by_examinee(easiness[:, None] * (_CODES != NOT_PRESENTED))
    return safe_divide(total, lengths, otherwise=0)
