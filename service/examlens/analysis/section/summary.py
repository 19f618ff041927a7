"""Builds the parts of a section's summary."""

import math
from typing import Any

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.calibration.section import CalibratedSection
from examlens.analysis.data.scores import COUNTS, Scores, get_present_mask
from examlens.core.documents import to_finite
from examlens.psychometrics.classical.descriptive import Binned, compute_pearson, fit_loess
from examlens.psychometrics.data.arrays import Floats, select_rows
from examlens.psychometrics.diagnostics.item_fit import FitSums
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.response_curves import compute_test_information
from examlens.psychometrics.scoring.estimator import TraitScores
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.items import ItemFit
from examlens.schemas.results.summary import (
    Blanks,
    GroupSummary,
    Histogram,
    SectionSummary,
    ShareCorrelations,
    Traits,
    TraitSummary,
)

BIN_COUNT = 30
_INFORMATION_GRID = np.linspace(-4, 4, 33)


def describe_blanks(scores: Scores) -> Blanks:
    present_mask = get_present_mask(scores)
    correct, wrong, blank = select_rows((scores[name] for name in COUNTS), present_mask)
    blanks = Binned.from_values(blank, BIN_COUNT, unit=1)
    return Blanks(
        share=blank.sum() / (correct.sum() + wrong.sum() + blank.sum()),
        none_blank_share=float(np.mean(blank == 0)),
        against_correct=_build_histogram(blanks, Binned.from_values(correct, BIN_COUNT, unit=1)),
        against_wrong=_build_histogram(blanks, Binned.from_values(wrong, BIN_COUNT, unit=1)),
    )


def describe_groups(calibration: SectionCalibration, cohort: Cohort) -> dict[str, GroupSummary]:
    if not cohort.groups:
        return {}
    sizes = np.bincount(cohort.groups.indices[cohort.response_data.order])
    return {
        name: GroupSummary(examinee_count=size, **dict(group.proficiency))
        for (name, group), size in zip(calibration.groups.items(), sizes.tolist(), strict=False)
    }


def describe_traits(
    parameters: Parameters, traits: TraitScores, reliabilities: Floats, scores: Scores, unit: float
) -> dict[str, Any]:
    """Return the `SectionSummary` fields from the trait scores. `unit` is the score step."""
    is_null = np.isnan(traits.mean)
    present_mask = ~is_null[~is_null.all(axis=1)].any(axis=0) & get_present_mask(scores)
    if not present_mask.any():
        return {}
    score, *theta = select_rows([scores["score"], *traits.mean], present_mask)
    summaries = _summarize_traits(parameters, reliabilities, score, theta, unit)
    return {"traits": summaries, "reliability": to_finite(reliabilities[-1])}


def describe_model(calibrated: CalibratedSection) -> dict[str, Any]:
    """Return the `SectionSummary` fields from the calibration."""
    document, forms = calibrated.document, calibrated.forms
    fields = {
        "model": document.model,
        "rated_model": document.rated_model,
        "model_reason": calibrated.model_reason,
        "correlation": document.correlation,
        "correlation_se": to_finite(forms[0].errors.correlation[0]) if len(forms) == 1 else None,
        "population": document.population,
        "equating": calibrated.equating,
        "log_likelihood": calibrated.log_likelihood,
    }
    if not forms:
        return fields
    return fields | {
        "converged": all(form.estimate.converged for form in forms),
        "iterations": max(form.estimate.iterations for form in forms),
        "parameter_count": calibrated.rater_parameter_count
        + sum(form.estimate.parameter_count for form in forms),
    }


def describe_fit(
    model_summary: SectionSummary, sums: FitSums, fits: list[ItemFit], *, has_raters: bool
) -> dict[str, Any]:
    """Return the `SectionSummary` fields for model fit. `sums` exclude ratings."""

    def compute_correlation(outcome: str) -> float | None:
        expected = np.array([getattr(fit.expected, outcome) for fit in fits], dtype=float)
        observed = np.array([getattr(fit.observed, outcome) for fit in fits], dtype=float)
        return to_finite(compute_pearson(expected, observed))

    log_likelihood = model_summary.log_likelihood if has_raters else sums.log_likelihood
    fields: dict[str, Any] = {
        "log_likelihood": log_likelihood,
        "share_correlations": ShareCorrelations(
            blank=compute_correlation("blank"), correct=compute_correlation("correct")
        ),
    }
    parameter_count = model_summary.parameter_count
    if parameter_count is not None and log_likelihood is not None:
        deviance = -2 * log_likelihood
        fields["aic"] = deviance + 2 * parameter_count
        fields["bic"] = deviance + math.log(sums.size) * parameter_count
    return fields


def _summarize_traits(
    parameters: Parameters, reliabilities: Floats, score: Floats, theta: list[Floats], unit: float
) -> Traits:
    scores = Binned.from_values(score, BIN_COUNT, unit)
    summaries, binned = {}, {}
    for trait in (trait for trait, values in enumerate(theta) if not np.isnan(values).all()):
        name = parameters.model.traits[trait]
        grid = (
            parameters.population.mean[trait] + parameters.population.sd[trait] * _INFORMATION_GRID
        )
        binned[name] = Binned.from_values(theta[trait], BIN_COUNT)
        summaries[name] = TraitSummary(
            reliability=to_finite(reliabilities[trait]),
            information=np.column_stack(
                [grid, compute_test_information(parameters, trait, grid)]
            ).tolist(),
            score_correlation=to_finite(compute_pearson(theta[trait], score)),
            score_loess=np.column_stack(fit_loess(theta[trait], score)).tolist(),
            score_distribution=_build_histogram(binned[name], scores),
        )
    joint = (
        _build_histogram(binned["proficiency"], binned["propensity"]) if len(binned) == 2 else None
    )
    return Traits(**summaries, joint_distribution=joint)


def _build_histogram(x: Binned, y: Binned) -> Histogram:
    return Histogram(
        x_edges=x.edges.tolist(), y_edges=y.edges.tolist(), counts=x.count_jointly(y).tolist()
    )
