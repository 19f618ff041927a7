"""Selects a section's item response model, and records the reason."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.psychometrics.estimation.model_selection import compare_by_bic
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MODELS, Model
from examlens.psychometrics.raters.calibration import find_identified_items

MIN_EXAMINEES_FOR_3PL = 500


@dataclass(frozen=True)
class ModelChoice:
    model: Model
    reason: str
    fitted: Calibration | None = None  # the fit to all examinees, if the selection computed one


def get_prescribed_model(plan: Plan, section: SectionPlan) -> ModelChoice | None:
    """Return the model that the settings or the points determine, or None if it depends on data."""
    if section.reference:
        return ModelChoice(section.reference.engine_model, "It is the calibration's model.")
    if section.settings.model != "auto":
        return ModelChoice(_build_model(section.settings.model, section), "The job asked for it.")
    if plan.has_penalty(section):
        reason = "A wrong answer earns less than a blank, so leaving an item blank is a decision."
        return ModelChoice(_build_model("propensity", section), reason)
    return None


def _build_model(name: str, section: SectionPlan) -> Model:
    return replace(MODELS[name], rated_model=section.settings.rated_model)


def select_best_model(
    section: SectionPlan, cohort: Cohort, fit: Callable[[ResponseData, Model], Calibration]
) -> ModelChoice:
    response_data = cohort.response_data
    two_pl = _build_model("2pl", section)
    reason_prefix = "A wrong answer costs nothing"
    items = cohort.answers.marking.items
    ratings = cohort.answers.ratings
    if ratings and len(items) == 2 and not len(find_identified_items(ratings.table.ratings)):
        reason = "Two items with one rating each identify only a common slope."
        return ModelChoice(_build_model("1pl", section), reason)
    if not any(item.kind == "choice" and not item.has_partial_credit for item in items):
        return ModelChoice(
            two_pl, f"{reason_prefix}, and no right/wrong item has choices to guess among."
        )
    if response_data.size < MIN_EXAMINEES_FOR_3PL:
        reason = f"{reason_prefix}, and guessing floors need {MIN_EXAMINEES_FOR_3PL} examinees."
        return ModelChoice(two_pl, reason)
    comparison = compare_by_bic(response_data, [two_pl, _build_model("3pl", section)], fit)
    model, is_full_sample = (
        comparison.best.parameters.model,
        comparison.examinee_count == response_data.size,
    )
    reason = (
        f"{reason_prefix}, and of 2PL and 3PL, {model.name.upper()} has the lower BIC, by "
        f"{comparison.margin:,.0f} on {'all' if is_full_sample else 'a sample of'} "
        f"{comparison.examinee_count:,} examinees."
    )
    return ModelChoice(model, reason, comparison.best if is_full_sample else None)
