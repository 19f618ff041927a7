"""Scores some or all of a section's examinees under its model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.data.attributes import Grouping, read_weights
from examlens.analysis.data.ratings import drop_rated_nodes
from examlens.analysis.data.responses import encode_responses
from examlens.analysis.data.scores import RAW_CUT, Scores
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.analysis.scoring.raw_cuts import compute_examinee_cuts
from examlens.analysis.scoring.scorer import SectionScorer
from examlens.analysis.section.model import SectionModel, has_common_scale
from examlens.analysis.section.section_data import SectionData
from examlens.exams.exam import Exam
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.diagnostics.item_fit import FitSums, SectionSize
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.schemas.scales import Scale


class ShardData(SectionData):
    """A shard's answers, which may lack a group or a category that the whole cohort has."""

    def __init__(self, shard: Exam, plan: Plan, section: SectionPlan, model: SectionModel) -> None:
        super().__init__(shard, plan, section)
        self._model = model

    @cached_property
    def cohort(self) -> Cohort:
        settings, names = self.plan.settings, self._model.group_names
        weights = groups = None
        if settings.weights:
            # The calibration has checked that only absent examinees lack one.
            weights = np.nan_to_num(read_weights(self.exam, settings.weights))
        if settings.groups and names:
            groups = Grouping.from_calibration(self.exam, settings.groups.attribute, names)
        return Cohort(
            answers=self.scale_answers,
            categories=self._model.categories,
            exam_choices=self.plan.scheme.rules.choices,
            weights=weights,
            groups=groups,
        )


@dataclass(frozen=True)
class ModeledSection:
    data: SectionData
    model: SectionModel

    @cached_property
    def parameters(self) -> list[Parameters]:
        """The scale items' parameters; then, if there are pretest items, those of all items."""
        item_ids = self.data.answers.item_ids  # the pretest items come last
        scale_item_ids = item_ids[: len(self.data.section.order.scale_items)]
        item_sets = [scale_item_ids] if scale_item_ids == item_ids else [scale_item_ids, item_ids]
        return [build_parameters(self.model.calibration, ids) for ids in item_sets]

    @cached_property
    def fit_parameters(self) -> list[Parameters]:
        """As `parameters`, without the items that raters score, whose fit is reported by rater."""
        return [
            drop_rated_nodes(parameters, self.data.answers.ratings)
            for parameters in self.parameters
        ]

    @cached_property
    def scorer(self) -> SectionScorer:
        data = self.data
        points, items = data.plan.scheme.rules.points, data.scored.marking.items
        return SectionScorer(self.model.calibration, items, points, data.section.estimator)

    @property
    def has_trait_scores(self) -> bool:
        return self.model.has_scored_answers and "scoring" in self.data.section.settings.steps

    @property
    def scale(self) -> Scale | None:
        return self.data.section.scale if has_common_scale(self.model) else None

    @property
    def cut_scores(self) -> list[float]:
        return self.data.section.settings.cut_scores if has_common_scale(self.model) else []

    def compute_fit_sums(self) -> list[FitSums]:
        """Return one `FitSums` for each element of `parameters`."""
        cohorts = [self.data.cohort]
        if len(self.parameters) > 1:
            cohorts.append(replace(self.data.cohort, answers=self.data.reached.answers))
        return [
            FitSums.from_responses(
                parameters,
                cohort.response_data,
                section_size=SectionSize(
                    self.model.summary.examinee_count, self.model.max_item_count
                ),
                weights=cohort.weights,
            )
            for parameters, cohort in zip(self.fit_parameters, cohorts, strict=True)
        ]

    def score(self) -> Scores:
        """Compute the rule-based scores and any trait scores, without ranks."""
        scores, answers = self.data.compute_rule_scores(), self.data.scored
        adjusts_points = answers.ratings and self.data.section.adjusts_points
        if not (self.has_trait_scores or (adjusts_points and self.model.has_scored_answers)):
            return scores
        plan, section_answers = self.data.plan, self.data.with_annulled
        if cut := plan.settings.get_standard_cut(self.data.section.name):
            scores[RAW_CUT] = compute_examinee_cuts(
                cut,
                self.scorer,
                plan.scheme.rules.points,
                section_answers.marking,
                section_answers.marks,
            )
        raw_scores = self.scorer.compute_raw_scores(answers.marking, answers.marks, self.scale)
        if len(raw_scores.total):  # the scale is based on the score
            total = self.data.adjust_scores(raw_scores.total)
            raw_scores = raw_scores._replace(total=total)
        if answers.ratings and self.data.section.adjusts_points:
            scores["score"], raw_scores = self.scorer.adjust_points(
                answers.ratings, scores["score"], raw_scores, answers.marking.denominator
            )
        if not self.has_trait_scores:
            return scores
        return scores | self.scorer.compute_scores(
            self._get_response_data(), raw_scores, self.scale, self.cut_scores, answers.ratings
        )

    def _get_response_data(self) -> ResponseData:
        answers, cohort = self.data.scored, self.data.cohort
        groups = self._get_prior_groups()
        # Reuse the calibration's response data if no blank was dropped as not reached, no unscored
        # item set the scale, and neither has groups.
        if cohort.answers is answers and groups is None and cohort.groups is None:
            return cohort.response_data
        responses = encode_responses(
            answers.marking, answers.marks, answers.outcomes, self.scorer.categories
        )
        return ResponseData.from_responses(responses, groups=groups, keep_order=True)

    def _get_prior_groups(self) -> Integers | None:
        """Return each examinee's group index, if the estimator has a prior for each group."""
        exam, names = self.data.exam, list(self.model.calibration.groups)
        if (attribute := self.scorer.group_attribute) and attribute in exam.contents.attributes:
            return Grouping.from_calibration(exam, attribute, names).indices
        return None
