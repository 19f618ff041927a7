"""Recomputes a finished section's statistics for the examinees who remain after an erasure.

Any sum over examinees, less the same sum over the remaining ones, gives the erased examinee's
term. So every count, mean, correlation, curve and fit statistic is computed again. The item
parameters and the scores are not: the remaining examinees' results must not change.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.data.attributes import MIN_GROUP_SIZE, Grouping, read_groups, read_weights
from examlens.analysis.data.scores import Scores
from examlens.analysis.items.model_flags import EstimateNotes
from examlens.analysis.planning.attributes import MAX_DIF_GROUPS, Attributes
from examlens.analysis.planning.plan import ItemOrder, Plan, SectionPlan
from examlens.analysis.section.finalization import SectionReport, finalize_section
from examlens.analysis.section.items import analyze_items
from examlens.analysis.section.model import fit_section_model
from examlens.analysis.section.scoring import ModeledSection
from examlens.analysis.section.section_data import SectionData
from examlens.core.errors import InputError
from examlens.exams.absence import Absence
from examlens.exams.adjustments import build_marking
from examlens.exams.exam import Contents, Exam
from examlens.exams.scheme import Scheme
from examlens.psychometrics.models.definitions import BLANK
from examlens.schemas.calibration import CalibratedItem, SectionCalibration
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.raters import RaterCalibration
from examlens.schemas.results.score_table import ScoreTable

# The other fields of `SectionSummary` describe the calibration and the job's settings.
_RECOMPUTED_FIELDS = (
    "examinee_count",
    "reached_end_count",
    "log_likelihood",
    "aic",
    "bic",
    "reliability",
    "alpha",
    "dimensionality",
    "share_correlations",
    "traits",
    "blanks",
    "cuts",
    "raw_cuts",
    "decisions",
)


def rebuild_plan(
    contents: Contents,
    scheme: Scheme,
    settings: AnalysisSettings,
    stored_sections: Mapping[str, SectionReport],
    rater_calibrations: Mapping[str, RaterCalibration],
) -> Plan:
    """Return a finished job's plan, with every section frozen at the parameters that it used.

    `plan_analysis` is unsuitable: the job's reference calibration may have been deleted, and the
    remaining examinees may no longer pass its checks.
    """
    sections = []
    for name, stored in stored_sections.items():
        calibration = stored.calibration or rebuild_calibration(
            scheme, stored, rater_calibrations.get(name)
        )
        update = {"estimator": stored.summary.estimator, "scale": stored.summary.scale}
        section_settings = settings.resolve_section(name).model_copy(update=update)
        equating = stored.summary.equating
        anchor_ids = {anchor.item_id for anchor in equating.anchors} if equating else set()
        order = ItemOrder.from_scheme(scheme, stored.items, anchor_ids)
        scale = stored.summary.scale and stored.summary.scale.apply_default_basis("proficiency")
        has_raters = order.contains_any(contents.rater_items)
        sections.append(
            SectionPlan(
                name, order, section_settings, calibration, None, scale, has_raters=has_raters
            )
        )
    return Plan(
        scheme=scheme,
        settings=settings,
        marking=build_marking(scheme, contents),
        absence=Absence(contents.marks, scheme.rules.codes),
        sections=sections,
        frozen_points=None,
        dropped_rules=[],
    )


def rebuild_calibration(
    scheme: Scheme, stored: SectionReport, raters: RaterCalibration | None
) -> SectionCalibration | None:
    """A frozen job stores no calibration, but its item reports have the parameters."""
    summary = stored.summary
    if not (summary.model and summary.population):
        return None
    items = [
        CalibratedItem(
            **scheme.items[index].model_dump(exclude={"section"}),
            propensity=report.parameters and report.parameters.propensity,
            proficiency=report.parameters and report.parameters.proficiency,
        )
        for index, report in stored.items.items()
    ]
    fields = summary.model_dump(include={"model", "rated_model", "correlation", "population"})
    return SectionCalibration(items=items, raters=raters, **fields)


class _PostErasureData(SectionData):
    """Tolerates groups and weights that an erasure has left too few examinees for."""

    @cached_property
    def attributes(self) -> Attributes:
        settings, weights, dif = self.plan.settings, None, None
        if settings.weights:
            weights = np.nan_to_num(read_weights(self.exam, settings.weights))
            if not weights[self.scale_answers.outcomes.count_by_examinee(BLANK) > 0].any():
                weights = None
        if settings.dif:
            with suppress(InputError):
                dif = read_groups(self.exam, settings.dif, "dif", MAX_DIF_GROUPS)
        return Attributes(weights, None, dif)

    @cached_property
    def cohort(self) -> Cohort:
        settings, calibration = self.plan.settings.groups, self.section.frozen
        if not (settings and calibration and calibration.groups):
            return super().cohort
        groups = Grouping.from_calibration(self.exam, settings.attribute, list(calibration.groups))
        return replace(super().cohort, groups=groups)


def recompute_section(
    exam: Exam, plan: Plan, section: SectionPlan, stored: SectionReport, scores: Scores
) -> SectionReport:
    """`scores` are the stored ones, in which an erased examinee is absent."""
    data, modeled = _PostErasureData(exam, plan, section), None
    if section.frozen and (model := fit_section_model(data, lambda *_: None)):
        update = {"parameter_count": stored.summary.parameter_count}
        notes = [
            _restore_estimate_notes(item_notes, stored.items[index])
            for item_notes, index in zip(model.items, data.answers.item_indices, strict=True)
        ]
        model = model.model_copy(
            update={"items": notes, "summary": model.summary.model_copy(update=update)}
        )
        modeled = ModeledSection(data, model)
    fit = modeled.compute_fit_sums() if modeled else []
    result, _ = finalize_section(data, analyze_items(data), scores, modeled=modeled, fit=fit)
    fields = {name: getattr(result.summary, name) for name in _RECOMPUTED_FIELDS}
    fields["groups"] = {
        name: group
        for name, group in result.summary.groups.items()
        if group.examinee_count >= MIN_GROUP_SIZE
    }
    items = {
        index: report.model_copy(update={"parameters": stored.items[index].parameters})
        for index, report in result.items.items()
    }
    score_tables = _recount_score_tables(stored.score_tables, result.score_tables)
    return SectionReport(stored.summary.model_copy(update=fields), items, None, score_tables)


def _restore_estimate_notes(notes: EstimateNotes, stored: ItemReport) -> EstimateNotes:
    """Only estimation produces these two flags, so they are taken from the stored report."""
    codes = {flag.code for flag in stored.flags}
    update = {
        "unstable_traits": ["proficiency"] if "unstable_estimate" in codes else [],
        "constant_traits": ["proficiency"] if "no_variation" in codes else [],
    }
    return notes.model_copy(update=update)


def _recount_score_tables(
    stored: list[ScoreTable], recomputed: list[ScoreTable]
) -> list[ScoreTable]:
    """Keep the published rows, but drop the table of a form that no remaining examinee took."""
    counts = {frozenset(table.item_ids): table.examinee_count for table in recomputed}
    is_truncated = any(table.form_count > len(recomputed) for table in recomputed)
    return [
        table.model_copy(update={"examinee_count": count})
        for table in stored
        if (count := counts.get(frozenset(table.item_ids), is_truncated * table.examinee_count))
    ]
