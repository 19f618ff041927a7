"""Describes a form of bank items before it is administered."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from examlens.analysis.calibration.documents import build_population
from examlens.analysis.data.scores import LOW_PRECISION_DECIMALS
from examlens.analysis.scoring.conversion import list_item_points, tabulate_form
from examlens.analysis.scoring.decisions import describe_classification
from examlens.analysis.scoring.raw_cuts import RAW_CUT_DECIMALS, round_up_to_scores
from examlens.analysis.standards.curves import ItemSelection, find_crossing
from examlens.core.documents import to_finite
from examlens.core.errors import build_field_error
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.quadrature import build_scoring_grids
from examlens.psychometrics.models.response_curves import compute_test_information
from examlens.psychometrics.scoring.classification import FormModel
from examlens.schemas.banks.standards import (
    FormCurvePoint,
    FormRequest,
    FormResult,
    ItemLocation,
    PredictedAccuracy,
)
from examlens.schemas.calibration import Population

_CURVE_POINTS = np.linspace(-3, 3, 13)  # in SD from the base population's mean
_GRID_SPACING = 0.8  # in standard errors


def describe_form(
    request: FormRequest,
    selection: ItemSelection,
    standards: Mapping[str, float],
    warnings: Sequence[str] = (),
) -> FormResult:
    """`selection` has the request's items, and `standards` are proficiencies by name."""
    items, points = selection.items, selection.points
    for item in items:
        if item.is_pretest(points):
            raise build_field_error("item_ids", f"item '{item.item_id}' has no points")
    model = selection.scorer.points_model
    cuts = np.array(list(standards.values()))
    population = selection.section.base_population.proficiency
    theta = np.union1d(cuts, population.mean + population.sd * _CURVE_POINTS)
    expected_scores = model.compute_expected_points(theta).sum(axis=0)
    information = compute_test_information(
        model.parameters, len(model.parameters.model.nodes) - 1, theta
    )
    raw_cuts = round_up_to_scores(items, points, expected_scores[theta.searchsorted(cuts)])
    return FormResult(
        name=request.name,
        section=selection.section_name,
        item_ids=request.item_ids,
        max_points=round(sum(item.get_points(points)[0] for item in items), RAW_CUT_DECIMALS),
        raw_cuts=dict(zip(standards, raw_cuts.tolist(), strict=True)),
        predicted_accuracy=dict(
            zip(standards, _predict_accuracy(request, selection, raw_cuts), strict=True)
        ),
        score_table=tabulate_form(selection.section, items, points),
        curves=[
            FormCurvePoint(proficiency=point, information=value, expected_score=score)
            for point, value, score in zip(theta, information, expected_scores, strict=True)
        ],
        ordered_items=_order_items(selection, request.response_probability),
        warnings=list(warnings),
    )


def _predict_accuracy(
    request: FormRequest, selection: ItemSelection, raw_cuts: Floats
) -> list[PredictedAccuracy]:
    model, section = selection.scorer.points_model, selection.section
    population = Population(proficiency=request.population or section.base_population.proficiency)
    cohort = build_population(population, ["proficiency"], None)
    # The grid must cover the cohort, which may lie far from the base population.
    grid = build_scoring_grids(model.parameters, _GRID_SPACING, len(selection.items))[-1].theta
    low, high = cohort.mean[0] + cohort.sd[0] * np.array([-4, 4])
    theta = np.linspace(min(grid[0], low), max(grid[-1], high), len(grid))
    form = FormModel(
        np.arange(len(selection.items)),
        theta,
        model.compute_probabilities(theta),
        model.points,
        offset=0.0,
        step=_compute_score_step(selection),
    )
    return [
        PredictedAccuracy(**describe_classification(form.classify_by_raw_score(cut, cohort)))
        for cut in raw_cuts.tolist()
    ]


def _compute_score_step(selection: ItemSelection) -> float:
    """Compute the greatest common divisor of the items' points."""
    item_points = [list_item_points(item, selection.points) for item in selection.items]
    fractions = [infer_fraction(value) for value in np.unique(np.concatenate(item_points)).tolist()]
    denominator = math.lcm(*(fraction.denominator for fraction in fractions))
    return math.gcd(*(int(fraction * denominator) for fraction in fractions)) / denominator


def _order_items(selection: ItemSelection, probability: float) -> list[ItemLocation]:
    curves, locations = selection.compute_step_probabilities(selection.grid), []
    for item_index, item in enumerate(selection.items):
        categories = item.get_categories()
        for step_index in range(len(categories.minimums) if categories else 1):
            location = find_crossing(selection.grid, curves[step_index, item_index], probability)
            locations.append(
                ItemLocation(
                    item_id=item.item_id,
                    step=step_index + 1 if categories else None,
                    proficiency=to_finite(round(location, LOW_PRECISION_DECIMALS)),
                )
            )
    return sorted(locations, key=lambda page: (page.proficiency is None, page.proficiency))
