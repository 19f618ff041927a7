"""Calibrates a section, and keeps what the later stages need."""

from dataclasses import replace
from itertools import count

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.calibration.link_precision import check_link_precision
from examlens.analysis.calibration.section import (
    CalibratedSection,
    calibrate_pretest,
    calibrate_section,
)
from examlens.analysis.data.ratings import drop_rated_nodes
from examlens.analysis.items.dependence import Dependence, analyze_dependence
from examlens.analysis.items.model_flags import EstimateNotes
from examlens.analysis.section import warnings as cautions
from examlens.analysis.section.section_data import SectionData
from examlens.analysis.section.summary import describe_groups, describe_model
from examlens.core.documents import Document
from examlens.core.progress import Progress
from examlens.exams.categories import Categories
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.summary import Caution, SectionSummary


class SectionModel(Document):
    """Holds no examinee-level data, and is passed between tasks as JSON."""

    calibration: SectionCalibration
    is_estimated: bool  # rather than frozen
    summary: SectionSummary  # only the fields that the calibration determines
    items: list[EstimateNotes]
    # A shard must take these from the whole cohort, and not from its own examinees.
    categories: list[Categories | None]
    group_names: list[str] | None
    max_item_count: int  # of any one examinee
    has_scored_answers: bool


def has_common_scale(model: SectionModel | None) -> bool:
    """Unlinked forms have no common scale, and so get no scale scores, cuts or ranks."""
    return not (model and model.calibration.unlinked_forms)


def fit_section_model(data: SectionData, progress: Progress) -> SectionModel | None:
    """Return None if the job fits no model, or no scale item was administered."""
    if not (data.section.settings.fits_model and data.scale_answers.examinee_count):
        return None
    iterations = count()

    def on_iteration() -> None:
        progress("calibration", 1 - 0.9 * 0.9 ** next(iterations))

    cohort, answers = data.cohort, data.reached.answers
    calibrated = calibrate_section(data.plan, data.section, cohort, on_iteration)
    dependence = _analyze_unrated_dependence(calibrated, cohort)
    summary = SectionSummary(
        examinee_count=data.answers.examinee_count,
        item_count=len(answers.item_indices),
        groups=describe_groups(calibrated.document, cohort),
        dimensionality=dependence.dimensionality,
        warnings=_collect_warnings(calibrated, dependence),
        **describe_model(calibrated),
    )
    dependences, max_item_count = (
        [dependence] * len(cohort.answers.item_indices),
        cohort.response_data.max_item_count,
    )
    if pretest_count := len(answers.item_indices) - len(dependences):
        full_cohort = replace(cohort, answers=answers)
        calibrated = calibrate_pretest(calibrated, full_cohort, len(dependences), on_iteration)
        dependences += [_analyze_unrated_dependence(calibrated, full_cohort)] * pretest_count
    return SectionModel(
        calibration=calibrated.document,
        is_estimated=bool(calibrated.forms),
        summary=summary,
        items=_build_estimate_notes(calibrated, answers.item_ids, dependences),
        categories=cohort.categories,
        group_names=cohort.groups.names if cohort.groups else None,
        max_item_count=max_item_count,
        has_scored_answers=bool(data.scored.examinee_count),
    )


def _analyze_unrated_dependence(calibrated: CalibratedSection, cohort: Cohort) -> Dependence:
    parameters = build_parameters(calibrated.document, cohort.answers.item_ids)
    return analyze_dependence(drop_rated_nodes(parameters, cohort.answers.ratings), cohort)


def _collect_warnings(calibrated: CalibratedSection, dependence: Dependence) -> list[Caution]:
    warnings = [
        *cautions.check_linkage(calibrated.document),
        *check_link_precision(calibrated.document),
        *cautions.check_dimensionality(dependence.dimensionality),
    ]
    for form in calibrated.forms:
        form_warnings = cautions.check_estimation(form.estimate, form.examinee_count)
        warnings += [warning for warning in form_warnings if warning not in warnings]
    return warnings


def _build_estimate_notes(
    calibrated: CalibratedSection, item_ids: list[str], dependences: list[Dependence]
) -> list[EstimateNotes]:
    traits = np.array(calibrated.document.engine_model.traits)
    unstable, constant = np.zeros((2, len(traits), len(item_ids)), dtype=bool)
    for form in filter(None, [calibrated.pretest, *calibrated.forms]):
        unstable[:, form.item_indices] = form.estimate.unstable
        constant[:, form.item_indices] = ~form.estimate.parameters.active_mask
    # A rated item has no propensity node by design, so it is not reported as constant.
    items = calibrated.document.items
    rated = {item.item_id for item in items if item.proficiency and item.proficiency.b_steps}
    constant[:-1] &= [item_id not in rated for item_id in item_ids]
    return [
        EstimateNotes(
            unstable_traits=traits[unstable[:, row]].tolist(),
            constant_traits=traits[constant[:, row]].tolist(),
            closest_pair=dependence.strongest_pairs.get(row),
            closest_pair_beyond_chance=dependence.significant_pairs.get(row),
        )
        for row, dependence in enumerate(dependences)
    ]
