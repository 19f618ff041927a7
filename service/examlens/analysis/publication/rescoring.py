"""Scores an exam without analyzing its items, to compare the results with published ones."""

from collections.abc import Collection
from dataclasses import replace

from examlens.analysis.data.imports import join_imports
from examlens.analysis.grading.rule_evaluation import apply_release_rules
from examlens.analysis.pipeline.in_process import score_section
from examlens.analysis.planning.plan import Plan
from examlens.analysis.publication.results import RELEASE, SECTION, TOTALS, ResultSet
from examlens.analysis.scoring.totals import compute_total_scores
from examlens.exams.exam import Exam
from examlens.schemas.calibration import CalibrationDocument, SectionCalibration


def rescore_exam(
    exam: Exam,
    plan: Plan,
    section_names: Collection[str | None],
    modeled_sections: Collection[str | None],
) -> ResultSet:
    """Score the sections in `section_names`. Those not in `modeled_sections` get only points."""
    sections = {}
    calibrations: dict[str, SectionCalibration] = {}
    for section in plan.sections:
        if section.name not in section_names and not section.adjusts_points:
            continue
        steps = ["scoring"] if section.name in modeled_sections or section.adjusts_points else []
        settings = section.settings.model_copy(update={"steps": steps})
        sections[section.name], calibration = score_section(
            exam, plan, replace(section, settings=settings)
        )
        calibrations |= {section.name: calibration} if calibration else {}
    total, _ = compute_total_scores(exam, plan, calibrations)
    total |= join_imports(exam, plan.settings.imports, plan.load_source)[0]
    release = apply_release_rules(plan.settings, total, sections, plan.marking.denominator).scores
    tables = {SECTION + name: scores for name, scores in sections.items()}
    return ResultSet(tables | {TOTALS: total, RELEASE: release}, plan.settings)


def add_new_raters(
    calibration: CalibrationDocument, later: CalibrationDocument
) -> CalibrationDocument:
    """Return `calibration` with the raters whom only `later` has, so none counts as average."""
    sections = dict(calibration.sections)
    for name, section in calibration.sections.items():
        if section.raters and name in later.sections and (new := later.sections[name].raters):
            raters = section.raters.model_copy(
                update={"raters": new.raters | section.raters.raters}
            )
            sections[name] = section.model_copy(update={"raters": raters})
    return calibration.model_copy(update={"sections": sections})
