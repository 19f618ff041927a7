"""The answers that some or all of the examinees gave in one section."""

from functools import cached_property
from typing import NamedTuple

from examlens.analysis.calibration.cohort import (
    Cohort,
    select_present_groups,
    select_present_weights,
)
from examlens.analysis.calibration.model_selection import get_prescribed_model
from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.ratings import SectionRatings
from examlens.analysis.data.scores import Scores, compute_rule_scores
from examlens.analysis.planning.attributes import Attributes, check_attributes
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.exams.adjustments import add_adjustments, read_adjustments
from examlens.exams.categories import Categories
from examlens.exams.exam import Exam, gather_marks, gather_ratings
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.definitions import BLANK


class ReachedAnswers(NamedTuple):
    answers: SectionAnswers
    end_count: int | None  # how many reached the last item; None where every blank counts


class SectionData:
    """Each view of the answers is computed when a stage first needs it, and cached."""

    def __init__(self, exam: Exam, plan: Plan, section: SectionPlan) -> None:
        self.exam, self.plan, self.section = exam, plan, section
        item_indices, order = section.items, section.order
        marking = plan.marking.select(item_indices)
        marks = plan.absence.clear_absent(
            gather_marks(exam, item_indices), [range(len(item_indices))]
        )
        ratings = None
        if section.has_raters:
            table, rater_items = gather_ratings(exam), exam.contents.rater_items
            ratings = SectionRatings.from_exam(table, rater_items, order.analyzed)
        self.with_annulled = SectionAnswers(
            item_indices, marking, marks, marking.to_outcomes(marks), len(order.scored), ratings
        )
        self.answers = self.with_annulled.select_first(len(order.analyzed))
        self.scored = self.answers.select_first(len(order.scored))

    def compute_rule_scores(self) -> Scores:
        marking = self.with_annulled.marking
        scores = compute_rule_scores(marking, self.with_annulled.marks, self.scored.outcomes)
        return scores | {"score": self.adjust_scores(scores["score"])}

    def adjust_scores(self, scores: Floats) -> Floats:
        """Add the examinees' adjustments if this is the only section, whose score is the total."""
        if len(self.plan.sections) > 1:
            return scores
        return add_adjustments(scores, read_adjustments(self.exam), self.plan.marking.denominator)

    @cached_property
    def attributes(self) -> Attributes:
        return check_attributes(self.exam, self.plan.settings)

    @cached_property
    def reached(self) -> ReachedAnswers:
        """The answers without the items that were not reached.

        Scores count such an item as wrong. Every other statistic excludes it.
        """
        return self._drop_not_reached(self.answers)

    @cached_property
    def scale_answers(self) -> SectionAnswers:
        """As `reached`, but without the pretest items, which must not affect the scale."""
        answers = self.answers.select_first(len(self.section.order.scale_items))
        return (
            self.reached if answers is self.answers else self._drop_not_reached(answers)
        ).answers

    @cached_property
    def cohort(self) -> Cohort:
        """For the items that set the scale."""
        answers, raters = self.scale_answers, self.section.settings.raters
        return Cohort(
            answers=answers,
            categories=self._get_categories(),
            exam_choices=self.plan.scheme.rules.choices,
            weights=select_present_weights(self.attributes.weights, answers),
            groups=select_present_groups(self.attributes.groups, answers),
            is_assignment_random=bool(raters and raters.random_assignment),
        )

    def _drop_not_reached(self, answers: SectionAnswers) -> ReachedAnswers:
        """Keep trailing blanks where they may be deliberate, or where the model explains them."""
        choice = get_prescribed_model(self.plan, self.section)
        models_blanks = choice and "propensity" in choice.model.traits
        keeps_blanks = self.section.settings.not_reached == "blank"
        if keeps_blanks or self.plan.has_penalty(self.section) or models_blanks:
            return ReachedAnswers(answers, end_count=None)
        return ReachedAnswers(*answers.drop_not_reached(self.exam))

    def _get_categories(self) -> list[Categories | None]:
        """An item with reference parameters keeps the reference's categories."""
        reference, link = self.section.reference, self.section.link
        reference_categories = {
            item.item_id: item.get_categories()
            for item in (reference.items if reference else ())
            if item.proficiency and (link is None or item.item_id in link.anchors)
        }
        answers = self.reached.answers
        categories = list(answers.categories)
        if answers.ratings:  # the model describes single ratings, and the marks are their means
            blank_counts = answers.outcome_counts[:, BLANK].tolist()
            for row, of_ratings in answers.ratings.derive_categories(
                answers.marking.items, blank_counts
            ).items():
                categories[row] = of_ratings
        return [
            reference_categories.get(item_id, observed)
            for item_id, observed in zip(answers.item_ids, categories, strict=True)
        ]
