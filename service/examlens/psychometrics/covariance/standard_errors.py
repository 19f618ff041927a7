"""The standard errors of the parameters as they are reported."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.covariance.method_selection import compute_covariances
from examlens.psychometrics.data.arrays import Floats, safe_divide
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.families.family import SLOPE, Family
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MAX_STEPS
from examlens.psychometrics.models.parameters import Parameters


@dataclass(frozen=True)
class StandardErrors:
    """NaN for a parameter that is fixed or not identified."""

    slope: Floats  # (traits, items)
    difficulty: Floats  # of the mean step, where an item has several
    lower_asymptote: Floats
    steps: Floats  # (traits, items, MAX_STEPS)
    mean: Floats  # (populations, traits)
    sd: Floats
    correlation: Floats  # (populations,)


def compute_standard_errors(
    calibration: Calibration, response_data: ResponseData
) -> StandardErrors:
    covariances = compute_covariances(calibration, response_data)
    return summarize_covariances(calibration.parameters, *covariances)


def summarize_covariances(
    parameters: Parameters, node_covariances: list[Floats], population_variances: Floats
) -> StandardErrors:
    slope, difficulty, lower_asymptote = np.zeros((3, *parameters.active_mask.shape))
    steps = np.zeros((*parameters.active_mask.shape, MAX_STEPS))
    for (nodes, values), covariance in zip(parameters.iter_sets(), node_covariances, strict=True):
        family = nodes.family
        step_covariance = _compute_step_covariance(family, values, covariance)
        slope[nodes.trait, nodes.items] = covariance[:, SLOPE, SLOPE]
        difficulty[nodes.trait, nodes.items] = step_covariance.mean(axis=(1, 2))
        steps[nodes.trait, nodes.items, : family.steps] = step_covariance.diagonal(axis1=1, axis2=2)
        if family.asymptote_index is not None:
            lower_asymptote[nodes.trait, nodes.items] = covariance[
                :, family.asymptote_index, family.asymptote_index
            ]
    # A population is estimated as its means, its log SDs and Fisher's z of its correlation.
    populations = parameters.populations
    traits = len(parameters.model.nodes)
    errors = _to_standard_error(population_variances).reshape(len(populations), -1)
    mean_errors, log_sd_errors, z_errors = np.split(errors, [traits, 2 * traits], axis=1)
    return StandardErrors(
        slope=_to_standard_error(slope),
        difficulty=_to_standard_error(difficulty),
        lower_asymptote=_to_standard_error(lower_asymptote),
        steps=_to_standard_error(steps),
        mean=mean_errors,
        sd=log_sd_errors * [population.sd for population in populations],
        correlation=z_errors.ravel()
        * [1 - population.correlation**2 for population in populations],
    )


def _compute_step_covariance(family: Family, values: Floats, covariance: Floats) -> Floats:
    """Compute the covariance of the step difficulties, (items, steps, steps): the delta method.

    A step's difficulty is b = −d/a, so −a·db = b·da + dd.
    """
    a = values[:, SLOPE, None]
    value_count = 1 + family.steps  # excludes the lower asymptote, which alone may be NaN
    derivatives = np.zeros((len(values), family.steps, value_count))
    derivatives[..., SLOPE] = -safe_divide(values[:, family.intercepts] * a, a**2)
    derivatives[..., family.intercepts] = np.eye(family.steps)
    return safe_divide(
        derivatives @ covariance[:, :value_count, :value_count] @ derivatives.mT, a[..., None] ** 2
    )


def _to_standard_error(variance: Floats) -> Floats:
    return np.sqrt(np.where(variance > 0, variance, np.nan))
