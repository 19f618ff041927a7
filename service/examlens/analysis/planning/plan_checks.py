"""Rejects an analysis that cannot be done, before any computation."""

from typing import TYPE_CHECKING

from examlens.analysis.data.columns import find_column_conflict
from examlens.analysis.planning.rule_checks import check_rules, get_model_columns
from examlens.core.errors import build_field_error
from examlens.core.limits import MAX_TOPICS
from examlens.exams.exam import Contents
from examlens.exams.scheme import Scheme
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.results.raters import find_rater_conflict
from examlens.schemas.scales import (
    check_cut_scores,
)

if TYPE_CHECKING:
    from examlens.analysis.planning.plan import Plan, SectionPlan


def check_settings(contents: Contents, scheme: Scheme, settings: AnalysisSettings) -> None:
    """Check what does not depend on the division into sections."""
    if contents.absent_count == contents.examinee_count:
        raise build_field_error(
            "dataset_id", "every sheet is empty, so there is nothing to analyze"
        )
    if all(item.annulled for item in scheme.items):
        raise build_field_error(
            "revision", "every item is annulled, so there is nothing to analyze"
        )
    if unknown_ids := settings.accepted.keys() - {item.item_id for item in scheme.items}:
        raise build_field_error("accepted", f"there is no item '{min(unknown_ids)}'")
    if settings.raters and not contents.rater_items:
        raise build_field_error("raters", "the dataset has no ratings; omit `raters`")
    if settings.calibration_id and settings.anchors:
        raise build_field_error(
            "anchors", "give `calibration_id` to freeze or `anchors` to equate, not both"
        )
    if settings.reference_id and not settings.fits_model:
        raise build_field_error(
            "steps", "using a calibration needs the `calibration` or `scoring` step"
        )
    has_cuts = settings.cut_scores or any(
        section.cut_scores for section in settings.sections.values()
    )
    if has_cuts and "scoring" not in settings.steps:
        raise build_field_error("steps", "cut scores need the `scoring` step")
    for field in ("dif", "weights", "groups"):
        if attribute_settings := getattr(settings, field):
            contents.check_attribute(attribute_settings.attribute, f"{field}.attribute")
    if settings.similarity and settings.similarity.within:
        contents.check_attribute(settings.similarity.within, "similarity.within")
    if settings.calibration_id and (settings.groups or settings.weights):
        message = "`groups` and `weights` apply only to estimation, which a frozen job skips"
        raise build_field_error(
            "calibration_id", f"{message}; give the calibration in `anchors` instead"
        )


def check_plan(plan: Plan, contents: Contents) -> None:
    _check_sections(plan)
    _check_release(plan, contents)


def _check_sections(plan: Plan) -> None:
    settings, sections = plan.settings, plan.sections
    if unknown_sections := settings.sections.keys() - {section.name for section in sections}:
        section_names = ", ".join(section.name for section in sections)
        raise build_field_error(
            "sections", f"there is no section '{min(unknown_sections)}', only {section_names}"
        )
    for section in sections:
        _check_section(plan, section)
    requested_ids = settings.anchors.item_ids if settings.anchors else None
    anchor_ids = {
        item_id for section in sections if section.link for item_id in section.link.anchors
    }
    if unused_ids := set(requested_ids or ()) - anchor_ids:
        message = (
            f"anchor item '{min(unused_ids)}' must have responses in this dataset and "
            "parameters in "
            f"calibration '{settings.reference_id}'"
        )
        raise build_field_error("anchors.item_ids", message)
    if conflict := find_column_conflict(
        {section.name: section.settings.cut_scores for section in sections}
    ):
        first_section, second_section, column = conflict
        message = (
            f"the sections '{first_section}' and '{second_section}' would both have a "
            f"column `{column}`"
        )
        raise build_field_error(
            "dataset_id", f"{message} in the table of scores; rename one of them"
        )


def _check_release(plan: Plan, contents: Contents) -> None:
    settings, topics = plan.settings, list(plan.scheme.get_topic_indices())
    if len(topics) > MAX_TOPICS:
        raise build_field_error(
            "dataset_id", f"the items have more topics than the limit of {MAX_TOPICS}"
        )
    model_columns = {
        section.name: get_model_columns(section.scale)
        if "scoring" in settings.steps and section.order.scored
        else []
        for section in plan.sections
    }
    check_rules(settings, model_columns, topics, settings.imports)
    if settings.ranking and settings.ranking.within:
        contents.check_attribute(settings.ranking.within, "ranking.within")


def _check_raters(section: SectionPlan) -> None:
    settings, reference = section.settings, section.reference
    rated_model = reference.rated_model if reference else settings.rated_model
    if settings.fits_model and (conflict := find_rater_conflict(rated_model, section.estimator)):
        field, message = conflict
        raise build_field_error(field, f"section '{section.name}': {message}")
    if section.adjusts_points and not settings.fits_model:
        raise build_field_error("raters.points", "adjusted points need the `calibration` step")


def _check_section(plan: Plan, section: SectionPlan) -> None:
    settings, reference = section.settings, section.reference
    if reference and settings.model not in ("auto", reference.model):
        raise build_field_error(
            "model",
            f"the calibration's model is {reference.model}, got {settings.model}; omit `model`",
        )
    if reference and settings.rated_model not in ("gpcm", reference.rated_model):
        message = (
            f"the calibration's `rated_model` is {reference.rated_model}, got "
            f"{settings.rated_model}; omit `rated_model`"
        )
        raise build_field_error("rated_model", message)
    if reference:
        reference.check_cut_scores(settings.cut_scores, section.scale)
    else:
        check_cut_scores(settings.cut_scores, section.scale)
    if section.has_raters or (section.frozen and section.frozen.raters):
        _check_raters(section)
    model = reference.model if reference else settings.model
    models_blanks = model in ("propensity", "omission") or (
        model == "auto" and plan.has_penalty(section)
    )
    blanks_differ = any(wrong != blank for _, wrong, blank in plan.get_item_points(section))
    if section.estimator == "eap_sum" and blanks_differ and not models_blanks:
        message = (
            f"the raw score of section '{section.name}' distinguishes blanks from wrong answers, "
            "so `eap_sum` needs a model that does too; set `model` to propensity"
        )
        raise build_field_error("estimator", message)
