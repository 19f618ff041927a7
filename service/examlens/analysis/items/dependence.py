"""Local dependence and dimensionality of a section's items."""

from dataclasses import dataclass, field

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.data.responses import build_response_table
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.diagnostics.dependence import (
    Contrast,
    PairedItem,
    find_significant_pairs,
    find_strongest_pairs,
)
from examlens.psychometrics.diagnostics.item_fit import compute_posterior_means
from examlens.psychometrics.diagnostics.residuals import PairCorrelations, Residuals, sample_indices
from examlens.psychometrics.models.definitions import BLANK
from examlens.psychometrics.models.parameters import Parameters
from examlens.schemas.results.items import ItemPair
from examlens.schemas.results.summary import Dimensionality

MIN_ITEMS = 8  # in a shorter section, estimating proficiency induces spurious contrasts
MIN_EIGENVALUE_RATIO = 1.3  # first eigenvalue / null eigenvalue, for a significant contrast
MIN_VARIANCE_PROPORTION = 0.025  # of the residual variance, for a second dimension
MIN_BREADTH = 4  # items that load on the contrast; fewer are covered by `local_dependence`
MAX_POLE_ITEMS = 10  # listed at each pole of the contrast
MIN_POLE_LOADING = 0.15  # for an item to be listed
_DECIMALS = 4


@dataclass(frozen=True)
class Dependence:
    """Pairs are keyed by the item's row."""

    strongest_pairs: dict[int, ItemPair] = field(default_factory=dict)
    significant_pairs: dict[int, ItemPair] = field(default_factory=dict)
    dimensionality: Dimensionality | None = None


def sample_residuals(parameters: Parameters, cohort: Cohort) -> Residuals:
    response_data, answers = cohort.response_data, cohort.answers
    examinees = response_data.order[sample_indices(response_data)]
    if len(examinees) == response_data.size:
        traits = compute_posterior_means(parameters, response_data)[:, examinees]
    else:
        traits = compute_posterior_means(parameters, response_data.take(examinees))
    if "propensity" in parameters.model.traits:
        # Correlated blanks reflect response style, not item content.
        table = build_response_table(answers.marking, cohort.categories)
        table[answers.marking.outcome == BLANK] = 0
        responses = answers.marks.take(examinees).recode(table)
    else:
        responses = response_data.codes.take(examinees)
    return Residuals.from_responses(
        parameters,
        responses,
        traits=traits,
        weights=None if response_data.weights is None else response_data.weights[examinees],
        ever_blank=response_data.response_counts[:, BLANK] > 0,
    )


def analyze_dependence(parameters: Parameters, cohort: Cohort) -> Dependence:
    if parameters.active_mask[-1].sum() < 2 or not cohort.response_data.size:
        return Dependence()
    item_ids = cohort.answers.item_ids
    residuals = sample_residuals(parameters, cohort)
    pairs = residuals.compute_correlations()
    if not pairs.pair_count:
        return Dependence()
    mean = pairs.mean

    def describe_pairs(partners: dict[int, PairedItem]) -> dict[int, ItemPair]:
        return {
            item: ItemPair(
                item_id=item_ids[partner.item],
                q3=round(partner.q3, _DECIMALS),
                adjusted_q3=round(partner.q3 - mean, _DECIMALS),
                examinee_count=round(float(pairs.examinees[item, partner.item])),
            )
            for item, partner in partners.items()
        }

    return Dependence(
        describe_pairs(find_strongest_pairs(pairs)),
        describe_pairs(find_significant_pairs(pairs, residuals)),
        _describe_dimensionality(pairs, item_ids),
    )


def _describe_dimensionality(pairs: PairCorrelations, item_ids: list[str]) -> Dimensionality | None:
    if np.count_nonzero(pairs.is_defined.any(axis=1)) < MIN_ITEMS:
        return None
    contrast = Contrast.from_correlations(pairs)
    first_eigenvalue = contrast.eigenvalues[0]
    is_significant = first_eigenvalue > MIN_EIGENVALUE_RATIO * contrast.null_eigenvalue
    main_pole_count = int(np.count_nonzero(contrast.loadings >= MIN_POLE_LOADING))
    is_broad = min(contrast.breadth, main_pole_count) >= MIN_BREADTH
    is_large = is_significant and is_broad and contrast.excess_proportion >= MIN_VARIANCE_PROPORTION
    if is_large:
        finding = "The items measure more than one ability"
    elif is_significant:
        finding = "Some items share more than ability, but too few or too weakly to be a second one"
    else:
        finding = "The answers show no second ability"

    def list_pole_items(loadings: Floats) -> list[str]:
        strongest = np.argsort(-loadings, kind="stable")[:MAX_POLE_ITEMS]
        return [
            item_ids[contrast.items[index]]
            for index in strongest
            if loadings[index] >= MIN_POLE_LOADING
        ]

    return Dimensionality(
        eigenvalues=contrast.eigenvalues.round(_DECIMALS).tolist(),
        chance_eigenvalue=round(contrast.null_eigenvalue, _DECIMALS),
        contrast_share=round(contrast.excess_proportion, _DECIMALS),
        mean_q3=round(pairs.mean, _DECIMALS),
        positive_item_ids=list_pole_items(contrast.loadings) if is_significant else [],
        negative_item_ids=list_pole_items(-contrast.loadings) if is_significant else [],
        second_dimension=is_large,
        message=(
            f"{finding}: the first eigenvalue of the residual correlations is "
            f"{first_eigenvalue:.1f}, "
            f"where chance would give about {contrast.null_eigenvalue:.1f}."
        ),
    )
