"""A section's answers to its items with a penalty, and what their blanks cost."""

from functools import cached_property

import numpy as np

from examlens.analysis.data.scores import Scores, get_present_mask
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.core.documents import to_finite
from examlens.exams.choices import count_choices
from examlens.exams.exam import Exam, gather_marks
from examlens.exams.marks import infer_fraction, is_letter_set, parse_key
from examlens.exams.scheme import Item, Points, Scheme
from examlens.psychometrics.classical.blanks import (
    SuccessBounds,
    assign_strata,
    explain_score_spread,
)
from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide, select_rows
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.schemas.penalty.results import Bounds, PenaltyGroup, PropensityEffect, SectionPenalty

DECIMALS = 6
_BOUNDS_ASSUMPTION = (
    "An answer in place of a blank is at least as likely to be correct as a blind guess, and at "
    "most as likely as the answers that examinees with the same score gave to that item."
)
_UNKNOWN_CHOICES_ASSUMPTION = (
    " The number of choices is unknown, so the lower bound takes every such answer to be wrong."
)


def is_penalized(item: Item, points: Points) -> bool:
    _, wrong, blank = item.get_points(points)
    return wrong < blank and not item.max_score


def find_penalized_items(scheme: Scheme, item_indices: list[int]) -> list[int]:
    return [i for i in item_indices if is_penalized(scheme.items[i], scheme.rules.points)]


def get_point_table(scheme: Scheme, item_indices: list[int]) -> Floats:
    """Return rows of the items' points for a correct answer, a wrong one and a blank."""
    item_points = (scheme.items[index].get_points(scheme.rules.points) for index in item_indices)
    return np.array([[float(infer_fraction(value)) for value in row] for row in item_points]).T


def build_bounds(values: Floats | list[float]) -> Bounds:
    low, high = np.round([np.min(values), np.max(values)], DECIMALS) + 0.0  # no -0.0
    return Bounds(low=low, high=high)


class PenalizedAnswers:
    def __init__(self, exam: Exam, plan: Plan, section: SectionPlan, scores: Scores) -> None:
        """`scores` are the section's."""
        self.section, self.scores, self._plan = section, scores, plan
        self.item_indices = find_penalized_items(plan.scheme, section.order.scored)
        # An absent examinee's empty cells are not blanks.
        self._marks = gather_marks(exam, self.item_indices).clear_block(
            range(len(self.item_indices)), np.flatnonzero(~get_present_mask(scores))
        )
        self._marking = plan.marking.select(self.item_indices)
        self._mark_counts = exam.contents.get_mark_counts()[self.item_indices]
        self.outcomes = self._marking.to_outcomes(self._marks)
        self.presented_counts = self.outcomes.count_by_examinee(BLANK)
        self.is_present = self.presented_counts > 0

    @cached_property
    def strata(self) -> Integers:
        strata = np.zeros(len(self.is_present), dtype=np.intp)
        strata[self.is_present] = assign_strata(self.scores["score"][self.is_present])
        return strata

    @cached_property
    def success_bounds(self) -> SuccessBounds:
        # For the upper bound, an answer with partial credit counts as correct.
        has_partial_credit = (self._marking.credit > 0) & (self._marking.credit < 1)
        outcomes = self.outcomes
        if has_partial_credit.any():
            table = np.where(has_partial_credit, CORRECT, self._marking.outcome)
            outcomes = self._marks.recode(table.astype(np.uint8))
        mean_credits, _ = self._blind_guess
        return SuccessBounds.from_outcomes(outcomes, self.strata, np.nan_to_num(mean_credits))

    @property
    def assumption(self) -> str:
        has_unknown_choices = np.isnan(self._blind_guess).any()
        return _BOUNDS_ASSUMPTION + (_UNKNOWN_CHOICES_ASSUMPTION if has_unknown_choices else "")

    def compute_corrected_halves(self) -> Floats:
        """Return two rows of scores on alternate items, with the classical correction for guessing.

        An item whose number of choices is unknown keeps its own penalty.
        """
        correct, wrong, blank = get_point_table(self._plan.scheme, self.item_indices)
        _, chance = self._blind_guess
        penalties = np.where(
            np.isnan(chance), blank - wrong, (correct - blank) * safe_divide(chance, 1 - chance, 0)
        )
        halves = np.zeros((2, len(self.is_present)))
        for half, scores in enumerate(halves):
            rows = np.arange(half, len(correct), 2)
            # Items with equal values are counted together, which is faster than a lookup per cell.
            values = np.column_stack([correct - blank, penalties])[rows]
            for gain, penalty in np.unique(values, axis=0):
                outcomes = self.outcomes.select(rows[(values == (gain, penalty)).all(axis=1)])
                scores += gain * outcomes.count_by_examinee(CORRECT, CORRECT)
                scores -= penalty * outcomes.count_by_examinee(WRONG, WRONG)
        return halves

    def describe(self, groups: dict[str, PenaltyGroup]) -> SectionPenalty:
        correct, wrong, blank = get_point_table(self._plan.scheme, self.item_indices)
        bounds, examinee_count = self.success_bounds, int(self.is_present.sum())
        mean_credits, acceptance_rates = self._blind_guess
        guess_points = mean_credits * correct + (1 - acceptance_rates) * wrong
        blank_count = bounds.blank_counts.sum()
        success_count = bounds.sum_over_blanks(np.ones_like(correct), np.zeros_like(correct))
        # No confidence justifies an answer if a blank earns as much as a correct one.
        break_even = (blank - wrong) / (np.maximum(correct, blank) - wrong)
        return SectionPenalty(
            item_count=len(self.item_indices),
            examinee_count=examinee_count,
            break_even_probability=break_even.mean().round(DECIMALS),
            chance_probability=to_finite(acceptance_rates.mean().round(DECIMALS)),
            blind_guess_points=to_finite(guess_points.mean().round(DECIMALS) + 0.0),
            blank_points=blank.mean().round(DECIMALS),
            blank_success_probability=build_bounds(success_count / blank_count)
            if blank_count
            else None,
            points_forgone=build_bounds(
                bounds.sum_over_blanks(correct - blank, wrong - blank) / examinee_count
            ),
            assumption=self.assumption,
            propensity_effect=self._describe_propensity_effect(),
            groups=groups,
        )

    @cached_property
    def _blind_guess(self) -> Floats:
        """Rows of each item's mean credit and probability of any credit, with NaN if unknown."""
        marking, settings = self._marking, self._plan.settings.penalty_analysis
        mark_counts = self._mark_counts[:, : marking.outcome.shape[1]]
        choice_counts = count_choices(marking, mark_counts, self._plan.scheme.rules.choices)
        guesses = np.zeros((len(marking.items), 2))  # a written answer cannot be guessed
        for guess, item, choice_count in zip(guesses, marking.items, choice_counts, strict=True):
            if item.kind is None:
                guess[:] = 1 / ((settings and settings.choice_count) or np.nan)
            elif item.kind == "choice":
                credits = parse_key(item.choice_keys[0])
                is_multiple = any(map(is_letter_set, credits))
                answer_count = 2 ** int(choice_count) - 1 if is_multiple else choice_count
                guess[:] = float(sum(credits.values())), sum(map(bool, credits.values()))
                guess /= max(answer_count, len(credits))
        return guesses.T

    def _describe_propensity_effect(self) -> PropensityEffect | None:
        if "propensity" not in self.scores:
            return None
        columns = [self.scores[name] for name in ("score", "proficiency", "propensity")]
        has_values = np.logical_and.reduce([self.is_present, *map(np.isfinite, columns)])
        if not (spread := explain_score_spread(*select_rows(columns, has_values))):
            return None
        return PropensityEffect(
            score_sd=round(spread.residual_sd, DECIMALS),
            variance_share=round(spread.explained_proportion, DECIMALS),
            points_per_sd=round(spread.slope, DECIMALS),
        )
