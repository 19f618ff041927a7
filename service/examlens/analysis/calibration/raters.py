"""Adds the many-facet estimates to a section's calibration."""

from dataclasses import replace

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.calibration.documents import FormFit
from examlens.core.documents import to_finite
from examlens.psychometrics.covariance.standard_errors import summarize_covariances
from examlens.psychometrics.data.arrays import safe_divide
from examlens.psychometrics.raters.calibration import FacetCalibration
from examlens.psychometrics.raters.errors import compute_node_covariances
from examlens.psychometrics.raters.model import PROFICIENCY
from examlens.psychometrics.raters.ratings import NO_RATER
from examlens.psychometrics.raters.residuals import RatingMoments, compute_rating_moments
from examlens.psychometrics.raters.severity import (
    Severities,
    estimate_subset_sd,
    summarize_severities,
)
from examlens.schemas.calibration import CalibratedItem, SectionCalibration
from examlens.schemas.results.raters import RaterCalibration, RaterParameters, RaterPoints

_DECIMALS = 6


class RaterEstimates:
    """What follows from a `FacetCalibration`, given one more pass over its ratings."""

    def __init__(self, estimate: FacetCalibration) -> None:
        self._estimate = estimate
        self._moments: RatingMoments = compute_rating_moments(
            estimate.parameters, estimate.effects, estimate.data
        )
        self.log_likelihood = self._moments.log_likelihood
        self.parameter_count = estimate.rater_parameter_count

    def replace_errors(self, form: FormFit) -> FormFit:
        """`form` has errors that treat a script as one response. Those of rated items are wrong."""
        estimate, errors = self._estimate, form.errors
        parameters = estimate.parameters
        population_variances = np.zeros(len(parameters.to_vector()) - parameters.layout.size)
        covariances = compute_node_covariances(estimate, self._moments)
        rated = summarize_covariances(parameters, covariances, population_variances)
        is_estimated = np.append(estimate.constraints.free, False)[parameters.layout.slope_indices]
        is_estimated |= ~np.isnan(rated.difficulty)
        mask = estimate.data.rated_mask & is_estimated
        slope = np.where(mask, rated.slope, errors.slope)
        if len(estimate.constraints.shared_slopes) and mask.any():
            slope[parameters.active_mask] = np.fmin.reduce(slope[parameters.active_mask])
        return replace(
            form,
            errors=replace(
                errors,
                slope=slope,
                difficulty=np.where(mask, rated.difficulty, errors.difficulty),
                steps=np.where(mask[..., None], rated.steps, errors.steps),
            ),
        )

    def add_raters(
        self, document: SectionCalibration, cohort: Cohort, points: RaterPoints
    ) -> SectionCalibration:
        assert cohort.answers.ratings is not None
        estimate, item_ids = self._estimate, cohort.answers.item_ids
        severities, load = summarize_severities(estimate, self._moments), estimate.data.load
        rated_rows = np.flatnonzero(estimate.data.rated_mask[PROFICIENCY])
        raters = RaterCalibration(
            item_ids=[item_ids[row] for row in rated_rows],
            raters=self._describe_raters(cohort.answers.ratings.table.rater_ids, severities),
            points=points,
            script_sd=estimate.effects.script_sd or None,
            subset_sd=round(estimate_subset_sd(estimate, self._moments), _DECIMALS) or None,
            severity_sd=round(severities.sd, _DECIMALS),
            ratings_per_script=load.ratings_per_script,
            scripts_per_examinee=load.scripts_per_examinee,
        )
        # The engine's origin is the mean over the ratings, and the reported one is over the raters.
        ratings = estimate.data.ratings.select(estimate.data.ratings.raters != NO_RATER)
        shifts = (severities.reported - estimate.effects.severities)[ratings.raters]
        means = safe_divide(
            np.bincount(ratings.items, shifts, len(item_ids)),
            np.bincount(ratings.items, minlength=len(item_ids)),
            otherwise=0,
        )
        mean_severities = {item_ids[row]: float(means[row]) for row in rated_rows}
        items = [_shift_steps(item, mean_severities.get(item.item_id)) for item in document.items]
        return document.model_copy(update={"items": items, "raters": raters})

    def _describe_raters(
        self, rater_ids: list[str], severities: Severities
    ) -> dict[str, RaterParameters]:
        """A rater who scored only items without variation has no parameters."""
        subsets = self._estimate.subsets
        subset_sizes = np.bincount(subsets.indices, subsets.rating_counts)
        subset_numbers = np.argsort(np.argsort(-subset_sizes, kind="stable")) + 1
        columns = severities.applied, severities.reported, severities.errors, severities.z_scores
        rows = np.column_stack(columns).round(_DECIMALS) + 0.0
        return {
            rater_id: RaterParameters(
                applied_severity=applied,
                severity=severity,
                severity_se=to_finite(error),
                severity_z=to_finite(z_score),
                subset=subset_numbers[subset],
            )
            for rater_id, subset, count, (applied, severity, error, z_score) in zip(
                rater_ids, subsets.indices, subsets.rating_counts, rows.tolist(), strict=True
            )
            if count
        }


def _shift_steps(item: CalibratedItem, mean_severity: float | None) -> CalibratedItem:
    """State the item's steps for a rater whose reported severity is 0."""
    node = item.proficiency
    if mean_severity is None or node is None:
        return item
    shift = mean_severity / node.a
    update = {
        "b": node.b - shift,
        "b_steps": node.b_steps and [step - shift for step in node.b_steps],
        "mean_severity": mean_severity,
    }
    return item.model_copy(update={"proficiency": node.model_copy(update=update)})
