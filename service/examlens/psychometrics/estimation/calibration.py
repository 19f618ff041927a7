"""Marginal maximum likelihood for every model: its constraints, starting values and samples."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.initial_values import (
    compute_initial_parameters,
    iter_alternative_starts,
)
from examlens.psychometrics.estimation.lbfgs import LbfgsHistory
from examlens.psychometrics.estimation.objective import Objective
from examlens.psychometrics.estimation.optimizer import Calibration, Optimizer
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import Model
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.priors import Priors

MIN_RESTART_GAIN = 0.05  # with a smaller gain, another start has found the same maximum
WARM_START_MIN_EXAMINEES = 40_000  # on the median item; from here a sample is fitted first
WARM_START_STRIDE, WARM_START_SAMPLE_SIZE = 10, 40_000  # the minimum stride; the size beyond it
WARM_START_ITERATIONS = 100
# The sample's fit stops early, since what it could still gain is far below its sampling error.
WARM_START_TOLERANCE_FACTOR, WARM_START_LAST_STEP_SIZE = 1000, 1.0
SURROGATE_EXAMINEES_PER_PARAMETER = 300  # from here that sample also computes the cohort's steps

# Maximizes an objective from a start, and calls its last argument before each iteration.
type Solver = Callable[[Parameters, Objective, Callable[[], None]], Calibration]


def calibrate(
    response_data: ResponseData,
    model: Model,
    item_metadata: ItemMetadata | None = None,
    *,
    correlated: bool = True,
    fixed: Parameters | None = None,
    fix_populations: bool = False,
    fixed_sds: Floats | None = None,
    on_iteration: Callable[[], None] = lambda: None,
    solver: Solver | None = None,
) -> Calibration:
    """Fit `model`. The nodes of `fixed` keep their values, and set the traits' scale.

    By default, every item is right or wrong. `fixed_sds` is (traits,): the reference group's SD,
    or NaN where it is not fixed.
    """
    item_metadata = item_metadata or ItemMetadata.from_dichotomous(response_data.shape[0])
    groups = 1 if response_data.groups is None else int(response_data.groups.max()) + 1
    start = compute_initial_parameters(response_data, model, item_metadata, groups)
    if fixed is not None:
        if model.common_slope and fixed.active_mask.any():
            start.values[start.layout.slope_indices[start.active_mask]] = fixed.slopes[
                fixed.active_mask
            ].mean()
        start = start.with_nodes(fixed.to_nodes())
        start = replace(start, populations=fixed.populations) if fix_populations else start
    if fixed_sds is not None:
        sds = np.where(np.isnan(fixed_sds), start.population.sd, fixed_sds)
        reference = replace(start.population, sd=sds)
        start = replace(start, populations=(reference, *start.populations[1:]))
    constraints = Constraints.from_parameters(
        start,
        np.zeros_like(start.active_mask) if fixed is None else fixed.active_mask,
        Priors.from_counts(
            response_data.presented_counts, item_metadata.choices, is_anchored=fixed is not None
        ),
        correlated=correlated,
        fix_populations=fix_populations,
        fixed_sd_mask=fixed_sds is not None and ~np.isnan(fixed_sds),
    )
    if not constraints.free.any():
        return Calibration(start, constraints, converged=False, iterations=0)
    fitted = (solver or _maximize)(start, Objective(response_data, constraints), on_iteration)
    # The likelihood is invariant to a trait's sign, unless fixed nodes determine it.
    return replace(fitted, parameters=fitted.parameters.normalize_signs(~constraints.anchored))


def _maximize(
    start: Parameters, objective: Objective, on_iteration: Callable[[], None]
) -> Calibration:
    optimizer, response_data = Optimizer(objective, on_iteration), objective.response_data
    median_count = np.median(response_data.presented_counts)
    if median_count < WARM_START_MIN_EXAMINEES:
        return _fit_multistart(start, optimizer)
    # Fitting a sample locates the highest maximum, at a fraction of the cost.
    stride = max(WARM_START_STRIDE, int(median_count // WARM_START_SAMPLE_SIZE))
    sample = response_data.subsample(stride)
    sample_optimizer = Optimizer(
        replace(objective, response_data=sample),
        on_iteration,
        tolerance_factor=WARM_START_TOLERANCE_FACTOR,
        max_iterations=WARM_START_ITERATIONS,
        max_last_step=WARM_START_LAST_STEP_SIZE,
    )
    warm_start = _fit_multistart(start, sample_optimizer)
    # With one trait and linear nodes, a pass is tabulated, and nearly as fast as over the sample.
    min_count = SURROGATE_EXAMINEES_PER_PARAMETER * warm_start.parameter_count
    if not start.layout.has_sufficient_statistic and median_count >= min_count:
        return optimizer.run_with_surrogate(warm_start.parameters, warm_start.history, sample)
    return optimizer.run(warm_start.parameters, warm_start.history)


def _fit_multistart(start: Parameters, optimizer: Optimizer) -> Calibration:
    fitted = optimizer.run(start, LbfgsHistory())
    if optimizer.objective.constraints.anchored.any():
        return fitted
    for alternative_start in iter_alternative_starts(
        start, fitted.parameters.normalize_signs(), optimizer.objective.response_data
    ):
        alternative = optimizer.run(alternative_start, LbfgsHistory())
        gain = (alternative.value - fitted.value) * optimizer.objective.response_data.size
        # If the first run did not converge, an alternative need only be as good.
        if alternative.converged and gain > (
            MIN_RESTART_GAIN if fitted.converged else -MIN_RESTART_GAIN
        ):
            fitted = alternative
    return fitted
