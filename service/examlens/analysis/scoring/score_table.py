"""A section's tables from raw score to proficiency, scale score and grade."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from examlens.analysis.calibration.documents import build_scoring_parameters
from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.scores import Scores
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.analysis.scoring.conversion import (
    build_score_rows,
    convert_raw_scores,
    list_item_points,
)
from examlens.analysis.scoring.forms import Form, Forms
from examlens.analysis.scoring.scorer import SectionScorer
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.models.definitions import NOT_PRESENTED
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.raw_scores import list_possible_scores
from examlens.schemas.results.score_table import ScoreTable
from examlens.schemas.scales import Scale

_THETA_TOLERANCE = 5e-6  # smaller differences in proficiency are rounding error


@dataclass(frozen=True)
class ScoredSection:
    """A section with its examinees' trait scores."""

    plan: Plan
    section: SectionPlan
    answers: SectionAnswers  # to the scored items
    scorer: SectionScorer
    scale: Scale | None
    scores: Scores

    @cached_property
    def forms(self) -> Forms:
        return Forms(self.answers)

    @cached_property
    def parameters(self) -> Parameters:
        """The parameters of all items in the raw score, including those with negative slopes."""
        return build_scoring_parameters(
            self.scorer.calibration, self.answers.item_ids, self.scorer.name
        )

    def resolve_column(self, column: str) -> str | None:
        """Return the key in `scores` for the table column `column`, or None if there is none."""
        names = {
            f"{self.section.name}_{field}": field
            for field in ("score", "scale_score", "proficiency")
        }
        if len(self.plan.sections) == 1:
            names["score"] = "score"
        score_key = names.get(column)
        return score_key if score_key in self.scores else None

    def select_modeled_items(self, form: Form) -> Integers:
        return np.asarray(form.items[self.parameters.active_mask[-1][form.items]])

    def compute_offset(self, form: Form) -> float:
        """Compute the mean points from annulled and unmodeled items."""
        return form.compute_mean_offset(self.scores["score"], self.select_modeled_items(form))

    def compute_annulled_points(self, form: Form) -> float:
        return form.compute_mean_offset(self.scores["score"], form.items)

    def convert_form(self, form: Form) -> dict[str, Floats]:
        """Compute the columns of the form's score table, except `grade`."""
        annulled = self.compute_annulled_points(form)
        raw_scores = self._list_raw_scores(form, annulled)
        return {"score": raw_scores} | convert_raw_scores(
            self.scorer,
            form.items.tolist(),
            raw_scores - annulled,
            self.scale,
            unmodeled_points=self.compute_offset(form) - annulled,
        )

    def _list_raw_scores(self, form: Form, annulled: float) -> Floats:
        possible_scores = (
            list_possible_scores([self._list_possible_points(item) for item in form.items])
            + annulled
        )
        # An examinee's score is an integer number of units divided by the denominator. The same
        # computation gives the same rounding error, so both fall on the same side of a cut.
        denominator = self.answers.marking.denominator
        units = possible_scores * denominator
        is_integer_units = np.abs(possible_scores - units.round() / denominator) < 1e-8
        raw_scores: Floats = np.where(
            is_integer_units, units.round() / denominator, possible_scores.round(9)
        )
        return raw_scores + 0.0

    def _list_possible_points(self, item_index: int) -> Floats:
        """List the points that an item can earn, whether or not they were observed."""
        marking = self.answers.marking
        item = marking.items[item_index]
        is_observed = self.answers.mark_counts[item_index] > 0
        observed_units = marking.units[
            item_index, is_observed & (marking.outcome[item_index] != NOT_PRESENTED)
        ]
        keyed_points = list_item_points(item, self.plan.scheme.rules.points)
        return np.union1d(keyed_points, observed_units / marking.denominator)


def build_score_tables(scored: ScoredSection) -> list[ScoreTable]:
    forms = enumerate(scored.forms.get_most_frequent(), start=1)
    return [
        _build_table(scored, form_number, form)
        for form_number, form in forms
        if len(scored.select_modeled_items(form))
    ]


def _build_table(scored: ScoredSection, form_number: int, form: Form) -> ScoreTable:
    columns = scored.convert_form(form)
    rows = build_score_rows(columns)
    if (grades := scored.plan.settings.grades) and (
        grade_column := scored.resolve_column(grades.on)
    ):
        grade_names = scored.plan.settings.get_grade_names(
            grades.find_indices(columns[grade_column])
        )
        rows = [
            row.model_copy(update={"grade": grade})
            for row, grade in zip(rows, grade_names, strict=True)
        ]
    item_ids = scored.answers.item_ids
    return ScoreTable(
        section=scored.section.name,
        form=form_number,
        form_count=len(scored.forms),
        examinee_count=len(form.examinees),
        item_ids=[item_ids[item] for item in form.items],
        exact=_is_exact(scored, form, columns),
        rows=rows,
    )


def _is_exact(scored: ScoredSection, form: Form, columns: dict[str, Floats]) -> bool:
    """Test whether every examinee's reported score equals the table's value at their raw score.

    The scores are compared directly, since even under the 1PL unequal item points break equality.
    """
    if scored.scale and scored.scale.basis == "score":
        column, tolerance = "scale_score", _THETA_TOLERANCE * scored.scale.slope
    elif scored.scorer.name == "eap_sum" or scored.parameters.model.common_slope:
        column, tolerance = "proficiency", _THETA_TOLERANCE
    else:
        return False
    score, actual = (scored.scores[name][form.examinees] for name in ("score", column))
    expected = np.interp(score, columns["score"], columns[column])
    return bool((np.abs(expected - actual) < tolerance).all())
