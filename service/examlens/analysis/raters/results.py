"""Assembles a job's results on raters."""

from collections.abc import Mapping

from examlens.analysis.planning.plan import Plan
from examlens.analysis.raters.decisions import ExamScores, count_decision_changes
from examlens.analysis.raters.discrepancies import Discrepancies, find_discrepancies
from examlens.analysis.raters.statistics import describe_section
from examlens.analysis.section.rater_warnings import list_subsets
from examlens.analysis.section.section_data import SectionData
from examlens.exams.exam import Exam
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.raters import (
    RatedItemReport,
    RatedSection,
    RaterCalibration,
    RaterParameters,
    RaterReport,
    RaterResults,
)


def analyze_raters(
    exam: Exam, plan: Plan, scores: ExamScores, calibrations: Mapping[str, SectionCalibration]
) -> tuple[RaterResults, Discrepancies]:
    """`calibrations` has those sections with raters that have a model."""
    cuts, sections, discrepancies = scores.list_cuts(), {}, []
    raters, items = list[RaterReport](), list[RatedItemReport]()
    for section in plan.sections:
        if not section.has_raters:
            continue
        data, calibration = SectionData(exam, plan, section), calibrations.get(section.name)
        section_raters, section_items = describe_section(plan, section, data.answers, calibration)
        raters += section_raters
        items += section_items
        parameters = (calibration.raters if calibration else None) or RaterCalibration()
        sections[section.name] = RatedSection(
            points=section.rater_points,
            script_sd=parameters.script_sd,
            subset_sd=parameters.subset_sd,
            severity_sd=parameters.severity_sd,
            subsets=list_subsets(parameters),
        )
        if data.scored.ratings:
            erratic_ids = {rater.rater_id for rater in section_raters if "erratic" in rater.flags}
            distances = scores.compute_cut_distances(cuts, section.name)
            discrepancies.append(find_discrepancies(section, data.scored, erratic_ids, distances))
    merged = Discrepancies.concatenate(discrepancies)
    results = RaterResults(
        sections=sections,
        items=items,
        decision_changes=count_decision_changes(exam, scores, calibrations),
        discrepancy_count=len(merged),
        cuts=cuts,
        raters=raters,
    )
    return results, merged


def rebuild_rater_calibrations(results: RaterResults) -> dict[str, RaterCalibration]:
    """Recover the parameters that a frozen job used, since its calibration may be deleted."""
    fields = set(RaterParameters.model_fields)
    return {
        name: RaterCalibration(
            item_ids=[item.item_id for item in results.items if item.section == name],
            raters={
                rater.rater_id: RaterParameters(**rater.model_dump(include=fields))
                for rater in results.raters
                if rater.section == name and rater.applied_severity is not None
            },
            **section.model_dump(exclude={"subsets"}),
        )
        for name, section in results.sections.items()
    }
