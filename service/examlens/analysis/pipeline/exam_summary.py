"""Combines the sections' results into the exam's summary and calibration."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from examlens import __version__
from examlens.analysis.data.attributes import get_group_indices
from examlens.analysis.data.scores import Scores
from examlens.analysis.grading.comparability import Administration, check_comparability
from examlens.analysis.grading.rule_evaluation import GradingResult, apply_release_rules
from examlens.analysis.items.flags import get_severity
from examlens.analysis.planning.plan import Plan
from examlens.analysis.planning.rule_checks import check_calibration_rules
from examlens.analysis.scoring.totals import Findings
from examlens.analysis.section.finalization import SectionReport
from examlens.analysis.section.warnings import check_dropped_rules
from examlens.core.errors import InputError
from examlens.core.limits import MAX_LISTED
from examlens.exams.exam import Contents, Exam
from examlens.psychometrics.classical.descriptive import compute_kruskal_wallis
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import (
    FlaggedItem,
    KruskalWallis,
    Provenance,
    SectionComparisons,
    Summary,
)


@dataclass(frozen=True)
class ExamResult:
    summary: Summary
    items: list[ItemReport]
    calibration: CalibrationDocument | None


def grade_exam(
    exam: Exam, plan: Plan, total: Scores, sections: Mapping[str, Scores]
) -> GradingResult:
    within = plan.settings.ranking and plan.settings.ranking.within
    groups = get_group_indices(exam, within) if within else np.zeros(len(total["score"]), np.intp)
    return apply_release_rules(plan.settings, total, sections, plan.marking.denominator, groups)


def summarize_exam(
    contents: Contents,
    plan: Plan,
    reports: Mapping[str, SectionReport],
    *,
    findings: Findings,
    grading: GradingResult,
    name: str | None,
    revision: int,
) -> ExamResult:
    items_by_index = {
        index: item for report in reports.values() for index, item in report.items.items()
    }
    items = [items_by_index[index] for index in sorted(items_by_index)]
    flagged_items = sorted(
        (item for item in items if item.flags), key=lambda item: get_severity(item.flags[0])
    )
    section_summaries = {section: report.summary for section, report in reports.items()}
    present_count = contents.examinee_count - contents.absent_count
    administration = Administration(items, section_summaries, present_count)
    summary = Summary(
        name=name,
        examinee_count=contents.unerased_count,
        absent_count=contents.unerased_absent_count,
        item_count=len(items),
        sections=section_summaries,
        kruskal_wallis=SectionComparisons(
            blank_share=_compare_sections(items, lambda item: item.blank_share),
            wrong_among_not_correct=_compare_sections(
                items, lambda item: item.wrong_among_not_correct
            ),
        ),
        flagged_items=[
            FlaggedItem(
                item_id=item.item_id,
                section=item.section,
                verdict=item.verdict,
                codes=[flag.code for flag in item.flags],
            )
            for item in flagged_items
        ],
        unchecked_count=sum(item.verdict == "unchecked" for item in items),
        warnings=[
            *check_comparability(plan.settings, administration),
            *findings.warnings,
            *check_dropped_rules(plan),
        ],
        topics=findings.topics,
        composites=grading.composites,
        grade_counts={
            grade: int(np.sum(grading.scores["grade"] == index))
            for index, grade in enumerate(
                plan.settings.grades.names if plan.settings.grades else ()
            )
        },
        passed_count=int(np.nansum(grading.scores["passed"])) if plan.settings.pass_rule else None,
        booklet_mixup_count=len(findings.mixups),
        booklet_mixups=findings.mixups[:MAX_LISTED],
        provenance=Provenance(
            data_hash=contents.data_hash,
            revision=revision,
            settings=plan.settings,
            software_version=__version__,
        ),
    )
    sections = {
        section: report.calibration for section, report in reports.items() if report.calibration
    }
    calibration = None
    if sections:
        calibration = CalibrationDocument(name=name, sections=sections, rules=plan.scheme.rules)
        rules = plan.settings.get_release_rules() | {"composites": grading.composites}
        # The rules are left out if they need a section that could not be calibrated.
        with suppress(InputError):
            check_calibration_rules(with_rules := calibration.model_copy(update=rules))
            calibration = with_rules
    return ExamResult(summary, items, calibration)


def _compare_sections(
    items: Sequence[ItemReport], get_statistic: Callable[[ItemReport], float | None]
) -> KruskalWallis | None:
    groups: dict[str, list[float | None]] = {}
    for item in items:
        if not item.annulled:
            groups.setdefault(item.section, []).append(get_statistic(item))
    statistic, degrees_of_freedom, p_value = compute_kruskal_wallis(
        [np.array(values, dtype=float) for values in groups.values()]
    )
    if np.isnan(statistic):
        return None
    return KruskalWallis(
        statistic=statistic, degrees_of_freedom=degrees_of_freedom, p_value=p_value
    )
