"""Converts a panel's Angoff ratings or bookmarks to a cut on the bank's scale."""

import math
from collections.abc import Mapping

import numpy as np

from examlens.analysis.standards.curves import MAX_ABS_Z, ItemSelection, find_crossing, solve_curve
from examlens.core.documents import to_finite
from examlens.core.errors import Fault, FaultCollector, build_field_error
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.classical.panels import compute_intraclass_correlation, find_outliers
from examlens.psychometrics.data.arrays import Floats
from examlens.schemas.banks.bank import BankSection
from examlens.schemas.banks.standards import (
    ItemStep,
    Panel,
    Panelist,
    StandardRequest,
    StandardResult,
)
from examlens.schemas.scales import Scale

_MATERIAL_DISTANCE = 0.25  # between two cuts, in SD of the base population
_MEDIAN_ERROR_RATIO = math.sqrt(math.pi / 2)  # SE(median) / SE(mean) for normal values
_DIFFERENCE_STEP = 1e-4


def list_judged_item_ids(request: StandardRequest) -> list[str]:
    placed_ids = (
        placement if isinstance(placement, str) else placement.item_id
        for placement in (request.placements or {}).values()
    )
    rated_ids = (item_id for ratings in (request.ratings or {}).values() for item_id in ratings)
    return list(dict.fromkeys([*placed_ids, *rated_ids]))


def set_direct_standard(
    request: StandardRequest, section_name: str, section: BankSection
) -> StandardResult:
    assert request.proficiency is not None
    population = section.population.proficiency
    if abs(request.proficiency - population.mean) > MAX_ABS_Z * population.sd:
        message = (
            f"must be within {MAX_ABS_Z} SD of the population's mean ({population.mean:g} ± "
            f"{population.sd:g}), got {request.proficiency:g}; give a proficiency, not a score"
        )
        raise build_field_error("proficiency", message)
    return _build_result(request, section_name, section.scale, request.proficiency, None)


def set_panel_standard(request: StandardRequest, selection: ItemSelection) -> StandardResult:
    """`selection` has the items of `list_judged_item_ids`."""
    field = "ratings" if request.ratings else "placements"
    for item in selection.items:
        if item.proficiency and item.proficiency.a <= 0:
            message = f"item '{item.item_id}' has the slope {item.proficiency.a:.3g}; expected > 0"
            raise build_field_error(field, message)
    if request.ratings:
        cut, panel = _analyze_ratings(request.ratings, selection)
    else:
        assert request.placements
        cut, panel = _analyze_placements(
            request.placements, request.response_probability, selection
        )
    return _build_result(request, selection.section_name, selection.section.scale, cut, panel)


def _build_result(
    request: StandardRequest,
    section_name: str,
    scale: Scale | None,
    cut: float,
    panel: Panel | None,
) -> StandardResult:
    return StandardResult(
        name=request.name,
        method=request.method,
        section=section_name,
        proficiency=cut,
        scale_score=scale.to_scale_scores(np.array([cut]))[0] if scale else None,
        panel=panel,
        request=request,
    )


def _analyze_ratings(
    ratings: Mapping[str, Mapping[str, float]], selection: ItemSelection
) -> tuple[float, Panel]:
    """Find the proficiency at which the expected credits sum to the panel's mean ratings."""
    credits = _tabulate_credits(ratings, selection)
    # An item without points, such as a pretest item, has the weight of an ordinary one.
    weights = np.array(
        [
            float(infer_fraction(item.get_points(selection.points)[0] or 1))
            for item in selection.items
        ]
    )

    def compute_curve(theta: Floats) -> Floats:
        return np.asarray(weights @ selection.compute_expected_credits(theta))

    sums, curve = credits @ weights, compute_curve(selection.grid)
    cut = solve_curve(compute_curve, selection.grid, sums.mean())
    if np.isnan(cut):
        message = (
            f"the mean sum of the ratings is {sums.mean():.4g}, but the expected score on these "
            f"items ranges only from {curve.min():.4g} to {curve.max():.4g}"
        )
        raise build_field_error("ratings", message)
    below, above = compute_curve(cut + _DIFFERENCE_STEP * np.array([-1.0, 1.0]))
    slope = (above - below) / (2 * _DIFFERENCE_STEP)
    model_credits = selection.compute_expected_credits(np.array([cut]))[:, 0]
    # The delta method also covers a panelist whose sum corresponds to no proficiency.
    linearized_cuts = cut + (sums - sums.mean()) / slope
    panelists = [
        Panelist(
            panelist=name,
            proficiency=to_finite(find_crossing(selection.grid, curve, rating_sum)),
            rating_sum=rating_sum,
            difficulty_correlation=_correlate(row, model_credits),
            is_outlier=is_outlier,
        )
        for name, rating_sum, row, is_outlier in zip(
            ratings, sums, credits, _flag_outliers(linearized_cuts, selection), strict=True
        )
    ]
    sd = _compute_sd(linearized_cuts)
    return cut, Panel(
        standard_error=to_finite(sd / math.sqrt(len(sums))),
        sd=to_finite(sd),
        agreement=to_finite(compute_intraclass_correlation(credits)),
        rating_sum=sums.mean(),
        panelists=panelists,
    )


def _tabulate_credits(
    ratings: Mapping[str, Mapping[str, float]], selection: ItemSelection
) -> Floats:
    """Return the (panelists, items) ratings as proportions of full marks."""
    faults, rows = FaultCollector(), []
    for name, item_ratings in ratings.items():
        rows.append(row := list[float]())
        for item in selection.items:
            rating, max_rating = item_ratings.get(item.item_id), item.max_score or 1
            if rating is None:
                message = "the rating is missing; every panelist must rate the same items"
            elif rating > max_rating:
                unit = "mark" if item.max_score else "probability"
                message = f"expected a {unit} from 0 to {max_rating:g}, got {rating:g}"
            else:
                row.append(rating / max_rating)
                continue
            faults.add(Fault(message=message, field=f"ratings.{name}.{item.item_id}"))
    faults.raise_if_any()
    return np.array(rows)


def _analyze_placements(
    placements: Mapping[str, str | ItemStep], probability: float, selection: ItemSelection
) -> tuple[float, Panel]:
    """Take the median of the bookmarked locations."""
    cuts = np.array(
        [
            _locate_placement(f"placements.{name}", placement, probability, selection)
            for name, placement in placements.items()
        ]
    )
    cut, sd = float(np.median(cuts)), _compute_sd(cuts)
    tolerance = _MATERIAL_DISTANCE * selection.section.base_population.proficiency.sd
    error_ratio = _MEDIAN_ERROR_RATIO if len(cuts) > 2 else 1  # the median of two is their mean
    return cut, Panel(
        standard_error=to_finite(error_ratio * sd / math.sqrt(len(cuts))),
        sd=to_finite(sd),
        agreement=np.mean(np.abs(cuts - cut) <= tolerance) if len(cuts) > 1 else None,
        panelists=[
            Panelist(panelist=name, proficiency=panelist_cut, is_outlier=is_outlier)
            for name, panelist_cut, is_outlier in zip(
                placements, cuts, _flag_outliers(cuts, selection), strict=True
            )
        ],
    )


def _locate_placement(
    field: str, placement: str | ItemStep, probability: float, selection: ItemSelection
) -> float:
    item_id, step = (
        (placement, None) if isinstance(placement, str) else (placement.item_id, placement.step)
    )
    selection = selection.select([item_id])
    categories = selection.items[0].get_categories()
    step_count = len(categories.minimums) if categories else 1
    if (step is None and step_count > 1) or (step or 1) > step_count:
        message = f"item '{item_id}' requires `item_id` and a `step` from 1 to {step_count}"
        raise build_field_error(field, message)
    location = solve_curve(
        lambda theta: selection.compute_step_probabilities(theta)[(step or 1) - 1, 0],
        selection.grid,
        probability,
    )
    if np.isnan(location):
        message = (
            f"the probability of success on item '{item_id}' does not cross {probability:g} "
            f"within {MAX_ABS_Z} SD of the population's mean"
        )
        raise build_field_error(field, message)
    return location


def _flag_outliers(cuts: Floats, selection: ItemSelection) -> list[bool]:
    min_distance = _MATERIAL_DISTANCE * selection.section.base_population.proficiency.sd
    is_outlier = find_outliers(cuts) & (np.abs(cuts - np.median(cuts)) > min_distance)
    return list(map(bool, is_outlier))


def _compute_sd(values: Floats) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else np.nan


def _correlate(first: Floats, second: Floats) -> float | None:
    if min(np.ptp(first), np.ptp(second)) < 1e-9:
        return None
    return float(np.corrcoef(first, second)[0, 1])
