"""Each rater's and each item's statistics in one section."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

import numpy as np

from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.ratings import SectionRatings
from examlens.analysis.data.responses import encode_responses
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.analysis.scoring.raters import RaterScorer
from examlens.core.documents import to_finite
from examlens.exams.scheme import Item
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.raters.agreement import (
    Agreement,
    compute_agreements,
    compute_reliability,
)
from examlens.psychometrics.raters.fit import RaterFit, compute_rater_fit
from examlens.psychometrics.raters.posterior import RatedData
from examlens.psychometrics.raters.residuals import compute_rating_moments
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.raters import RatedItemReport, RaterFlag, RaterParameters, RaterReport

# A flag needs its effect size and this z. The false positive rate is then at most about 1%.
CRITICAL_Z = 2.81
MIN_SHIFT = 0.15  # the effect of a severity on the mean rating, in SDs of the item's ratings
MIN_ERRATIC_INFIT = 1.4
_DECIMALS = 6
_NO_PARAMETERS = RaterParameters(applied_severity=None)


def get_max_difference(item: Item, section: SectionPlan) -> float:
    settings = section.settings.raters
    if settings and settings.max_difference is not None:
        return settings.max_difference
    scale_range = (item.max_score or 0) - (item.min_score or 0)
    return max(scale_range / 5, 1) if scale_range > 1 else scale_range / 2


def describe_section(
    plan: Plan,
    section: SectionPlan,
    answers: SectionAnswers,
    calibration: SectionCalibration | None,
) -> tuple[list[RaterReport], list[RatedItemReport]]:
    assert answers.ratings is not None
    table, item_count = answers.ratings.table, len(answers.item_indices)
    by_rater, by_item = compute_agreements(table.ratings, item_count)
    fit = _compute_fit(plan, answers, answers.ratings, calibration) if calibration else None
    parameters = calibration.raters.raters if calibration and calibration.raters else {}
    medians = _compute_median_severities(parameters.values())
    rating_counts = table.ratings.sum_by_rater()
    raters = [
        RaterReport(
            rater_id=rater_id,
            section=section.name,
            rating_count=int(rating_counts[index]),
            **dict(parameters.get(rater_id, _NO_PARAMETERS)),
            **_describe_agreement(by_rater, index),
            **(_describe_fit(fit, index, parameters.get(rater_id), medians) if fit else {}),
        )
        for index, rater_id in enumerate(table.rater_ids)
    ]
    reliability = compute_reliability(table.ratings, item_count)
    item_rating_counts = np.bincount(table.ratings.items, minlength=item_count)
    script_counts = np.bincount(table.ratings.script_items, minlength=item_count)
    items = [
        RatedItemReport(
            item_id=answers.marking.items[row].item_id,
            section=section.name,
            rating_count=int(item_rating_counts[row]),
            script_count=int(script_counts[row]),
            weighted_kappa=_round(reliability.weighted_kappa[row]),
            intraclass_correlation=_round(reliability.intraclass_correlation[row]),
            max_difference=get_max_difference(answers.marking.items[row], section),
            **_describe_agreement(by_item, row),
        )
        for row in answers.ratings.rows
    ]
    return raters, items


def _compute_fit(
    plan: Plan, answers: SectionAnswers, ratings: SectionRatings, calibration: SectionCalibration
) -> RaterFit:
    """Evaluate the fit at the applied severities, under the first group's population."""
    items = answers.marking.items
    scorer = RaterScorer(calibration, items, plan.scheme.rules.points)
    categories = scorer.get_categories()
    responses = encode_responses(answers.marking, answers.marks, answers.outcomes, categories)
    parameters = build_parameters(calibration, answers.item_ids)
    encoded = ratings.encode(items, categories, responses)
    data = RatedData(ResponseData.from_responses(responses), encoded, parameters)
    moments = compute_rating_moments(parameters, scorer.build_effects(ratings.table), data)
    return compute_rater_fit(data.ratings, moments)


def _describe_agreement(agreement: Agreement, index: int) -> dict[str, Any]:
    return {
        "compared_count": int(agreement.rating_counts[index]),
        "exact_agreement": _round(agreement.exact[index]),
        "adjacent_agreement": _round(agreement.adjacent[index]),
    }


def _compute_median_severities(raters: Iterable[RaterParameters]) -> dict[int | None, float]:
    """Return the median applied severity of each subset."""
    severities = defaultdict(list)
    for rater in raters:
        severities[rater.subset].append(rater.applied_severity or 0)
    return {subset: median(values) for subset, values in severities.items()}


def _describe_fit(
    fit: RaterFit,
    index: int,
    parameters: RaterParameters | None,
    medians: Mapping[int | None, float],
) -> dict[str, Any]:
    """A rater without `parameters` gets no flag, since their severity would be read as noise."""
    flags: list[RaterFlag] = []
    if parameters:
        # Severities sum to 0, so one extreme rater offsets all others. The median resists that.
        deviation = (parameters.applied_severity or 0) - medians[parameters.subset]
        shift = deviation * fit.shift_per_logit[index]
        if abs(shift) >= MIN_SHIFT and np.sign(shift) * (parameters.severity_z or 0) >= CRITICAL_Z:
            flags.append("harsh" if shift > 0 else "lenient")
        if fit.infit[index] >= MIN_ERRATIC_INFIT and fit.infit_z[index] >= CRITICAL_Z:
            flags.append("erratic")
    return {
        "infit": _round(fit.infit[index]),
        "outfit": _round(fit.outfit[index]),
        "central_tendency": _round(fit.central_tendency[index]),
        "flags": flags,
    }


def _round(value: float) -> float | None:
    return to_finite(round(float(value), _DECIMALS))
