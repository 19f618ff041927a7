"""The criterion score with which a section's items are compared."""

import math
from dataclasses import dataclass

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.psychometrics.classical.level_table import MAX_WEIGHT, LevelTable
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, WRONG

MIN_BLANK_PROPORTION = 0.02


@dataclass(frozen=True)
class Criterion:
    """The credit on the scored items or, in a section without any, on the pretest items."""

    answers: SectionAnswers
    outcomes: CodeMatrix  # on the items in the total, which come first
    weight: Integers  # (items,): what full credit adds to the total
    total: Floats  # (examinees,)
    possible: Integers  # (examinees,)

    @classmethod
    def from_answers(cls, answers: SectionAnswers) -> Criterion:
        weight = _compute_item_weights(answers)
        criterion_item_count = answers.scored_count or len(weight)
        weight[criterion_item_count:] = 0
        outcomes = answers.outcomes.select(range(criterion_item_count))
        if weight.max() > 1:
            presented = np.arange(CORRECT + 1) != NOT_PRESENTED
            possible = outcomes.sum_by_examinee(weight[:criterion_item_count, None] * presented)
        else:
            possible = outcomes.count_by_examinee(BLANK)
        return cls(
            answers,
            outcomes,
            weight,
            compute_total_credit(answers, weight[:criterion_item_count]),
            possible,
        )

    @property
    def item_weight(self) -> Integers:
        """The weight of each item, whether or not it is in the total."""
        return _compute_item_weights(self.answers)

    def build_level_table(self) -> LevelTable:
        return self._build_table(self.answers.marking.credit, self.total)

    def build_formula_score_table(self) -> LevelTable | None:
        """Build the table by correct − wrong, or return None if blanks are too rare to matter.

        Examinees who guess more have more correct and more wrong answers, which cancel in that
        score.
        """
        marking = self.answers.marking
        criterion_item_count, _ = self.outcomes.shape
        mark_counts, outcome = (
            self.answers.mark_counts[:criterion_item_count],
            marking.outcome[:criterion_item_count],
        )
        blank_count, presented_count = (
            mark_counts[mask].sum() for mask in (outcome == BLANK, outcome >= BLANK)
        )
        if not blank_count or blank_count < MIN_BLANK_PROPORTION * presented_count:
            return None
        # Partial credit is not a wrong guess.
        guessable = np.array([not item.has_partial_credit for item in marking.items])
        guesses = self.outcomes.select(np.flatnonzero(guessable[:criterion_item_count]))
        net_credit = marking.credit - (marking.outcome == WRONG) * guessable[:, None]
        return self._build_table(net_credit, self.total - guesses.count_by_examinee(WRONG, WRONG))

    def _build_table(self, credit: Floats, total: Floats) -> LevelTable:
        return LevelTable.from_marks(
            self.answers.marks,
            credit,
            self._select_table_rows(),
            total=total,
            possible=self.possible,
            weight=self.weight,
        )

    def _select_table_rows(self) -> Bools:
        """Return the mask of observed marks and of keys, of shape (items, marks)."""
        outcome = self.answers.marking.outcome
        rows: Bools = (outcome != NOT_PRESENTED) & (self.answers.mark_counts > 0) | (
            outcome == CORRECT
        )
        return rows


def _compute_item_weights(answers: SectionAnswers) -> Integers:
    items = answers.marking.items
    return np.array([min(math.ceil(item.max_score or 1), MAX_WEIGHT) for item in items])


def compute_total_credit(answers: SectionAnswers, weight: Floats | Integers) -> Floats:
    """Sum each examinee's weighted credit over the first `len(weight)` items."""
    item_rows = range(len(weight))
    credit, outcome = answers.marking.credit[: len(weight)], answers.marking.outcome[: len(weight)]
    if (weight != 1).any() or credit[outcome == WRONG].any():
        return answers.marks.select(item_rows).sum_by_examinee(credit * weight[:, None])
    return answers.outcomes.select(item_rows).count_by_examinee(CORRECT, CORRECT).astype(float)
