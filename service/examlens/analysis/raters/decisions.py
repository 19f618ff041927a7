"""The job's cuts, and how many decisions depend on the severity adjustment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.scores import (
    COMPOSITE,
    RAW_CUT,
    Scores,
    add_ranks,
    get_cut_column,
    get_present_mask,
    has_scale_scores,
)
from examlens.analysis.grading.rule_evaluation import apply_release_rules
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.analysis.scoring.totals import compute_total_scores
from examlens.analysis.section.model import fit_section_model, has_common_scale
from examlens.analysis.section.scoring import ModeledSection
from examlens.analysis.section.section_data import SectionData
from examlens.exams.exam import Exam
from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.raters import Cut, DecisionChanges, RaterCalibration, RaterSettings


@dataclass(frozen=True)
class ExamScores:
    plan: Plan
    total: Scores
    sections: Mapping[str, Scores]
    release: Scores

    @classmethod
    def from_scores(cls, plan: Plan, total: Scores, sections: Mapping[str, Scores]) -> ExamScores:
        release = apply_release_rules(plan.settings, total, sections, plan.marking.denominator)
        return cls(plan, total, sections, release.scores)

    def list_section_cuts(self) -> list[Cut]:
        """The `cut_scores` of each section."""
        return [
            Cut(column=f"{name}_{get_cut_column(has_scale_scores(scores))}", cut_score=cut)
            for name, cuts in self.plan.settings.get_cuts_by_section(self.sections).items()
            for scores in [self.sections[name]]
            for cut in cuts
        ]

    def list_cuts(self) -> list[Cut]:
        settings, cuts = self.plan.settings, self.list_section_cuts()
        if rule := settings.pass_rule:
            cuts += [Cut(column=column, cut_score=cut) for column, cut in rule.minimums.items()]
            for name in rule.cuts:
                raw_cuts = self.sections[name].get(RAW_CUT, np.zeros(0))
                cuts += [
                    Cut(column=f"{name}_score", cut_score=cut)
                    for cut in np.unique(raw_cuts[~np.isnan(raw_cuts)]).tolist()
                ]
        if grades := settings.grades:
            cuts += [Cut(column=grades.on, cut_score=cut) for cut in grades.minimums.values()]
        return list(dict.fromkeys(cuts))

    def get_column(self, column: str) -> tuple[str | None, Floats]:
        """Return the column's section, if it has one, and its values; NaN for an absentee."""
        sources = get_rule_columns(
            self.sections, self.plan.scheme.get_topic_indices(), self.plan.settings.imports
        )
        section, name = sources.get(column, (None, COMPOSITE + column))
        scores = self.total | self.release if section is None else self.sections[section]
        return section, np.where(get_present_mask(scores), scores.get(name, np.nan), np.nan)

    def compute_cut_distances(self, cuts: list[Cut], section_name: str) -> dict[int, Floats]:
        """By index into `cuts`, each examinee's distance in SDs. Other sections' are omitted."""
        distances = {}
        for index, cut in enumerate(cuts):
            section, values = self.get_column(cut.column)
            if section in (None, section_name) and not np.isnan(values).all():
                distances[index] = np.abs(values - cut.cut_score) / (np.nanstd(values) or 1)
        return distances


def count_decision_changes(
    exam: Exam, actual: ExamScores, calibrations: Mapping[str, SectionCalibration]
) -> DecisionChanges | None:
    """`calibrations` are those of the sections with raters."""
    plan, cuts = actual.plan, actual.list_section_cuts()
    if not (calibrations and (cuts or plan.settings.grades or plan.settings.pass_rule)):
        return None
    without_raters = {
        name: _remove_severities(calibration) for name, calibration in calibrations.items()
    }
    before, after = _rescore(exam, actual, without_raters), _rescore(exam, actual, calibrations)

    def compare(name: str) -> Bools | None:
        if name not in after.release:
            return None
        old, new = (np.nan_to_num(outcome.release[name], nan=-1) for outcome in (before, after))
        return np.asarray(old != new)

    crossings = [
        (before.get_column(cut.column)[1] >= cut.cut_score)
        != (after.get_column(cut.column)[1] >= cut.cut_score)
        for cut in cuts
    ]
    passes, grades = compare("passed"), compare("grade")
    masks = [mask for mask in (passes, grades, *crossings) if mask is not None]
    return DecisionChanges(
        changed_count=int(np.any(masks, axis=0).sum()),
        fail_to_pass_count=None
        if passes is None
        else int(np.sum(after.release["passed"][passes] == 1)),
        pass_to_fail_count=None
        if passes is None
        else int(np.sum(before.release["passed"][passes] == 1)),
        grade_changed_count=None if grades is None else int(grades.sum()),
        cut_changed_count=int(np.any(crossings, axis=0).sum()) if cuts else None,
    )


def _remove_severities(calibration: SectionCalibration) -> SectionCalibration:
    raters = (calibration.raters or RaterCalibration()).model_copy(update={"raters": {}})
    return calibration.model_copy(update={"raters": raters})


def _rescore(
    exam: Exam, actual: ExamScores, calibrations: Mapping[str, SectionCalibration]
) -> ExamScores:
    """Score the exam with adjusted points, and with these sections frozen at `calibrations`."""

    def freeze(section: SectionPlan) -> SectionPlan:
        settings = section.settings.model_copy(update={"raters": RaterSettings(points="adjusted")})
        return replace(section, settings=settings, frozen=calibrations[section.name], link=None)

    plan = replace(
        actual.plan,
        settings=actual.plan.settings.model_copy(
            update=dict.fromkeys(["dif", "groups", "weights"])
        ),
        sections=[
            freeze(section) if section.name in calibrations else section
            for section in actual.plan.sections
        ],
    )
    sections = dict(actual.sections)
    for section in plan.sections:
        if section.name in calibrations:
            data = SectionData(exam, plan, section)
            if model := fit_section_model(data, lambda label, fraction: None):
                scores = ModeledSection(data, model).score()
                sections[section.name] = add_ranks(scores, comparable=has_common_scale(model))
    total, _ = compute_total_scores(exam, plan)
    return ExamScores.from_scores(plan, actual.total | total, sections)  # with its imports
