"""Selection of the covariance method, and of the sample that it uses."""

import math

import numpy as np

from examlens.psychometrics.covariance.block_diagonal import compute_block_diagonal_covariance
from examlens.psychometrics.covariance.common import Covariances
from examlens.psychometrics.covariance.full_matrix import (
    build_nan_covariance,
    compute_full_covariance,
)
from examlens.psychometrics.covariance.low_rank import (
    compute_expected_blocks,
    compute_low_rank_covariance,
)
from examlens.psychometrics.data.code_matrix import MAX_SPARSE_DENSITY
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.simulation import draw_responses, draw_traits

# With fewer examinees than this per parameter, the cross-product is noisy or singular.
EXAMINEES_PER_PARAMETER = 6
MIN_SIMULATED = 2000
# A sample of this size, with this many of every node's rarer event, gives errors within 2%.
SUFFICIENT_EXAMINEES, SUFFICIENT_EVENTS = 50_000, 2500
# The cost is quadratic in the parameters, so with many, the rarest node's target is 5%.
MANY_PARAMETERS, MIN_EVENTS = 1000, 100
# A test is long from this many items, if they were presented to these proportions of the examinees:
# on average, and at least. The last items of a timed test are often not reached.
LONG_TEST_ITEMS, LONG_TEST_DENSITY, LONG_TEST_MIN_DENSITY = 250, 0.9, 0.5
RARE_EVENTS = 20  # with fewer, a node's responses estimate its information poorly


def compute_covariances(calibration: Calibration, response_data: ResponseData) -> Covariances:
    parameter_count = calibration.parameter_count
    has_many_parameters = parameter_count > MANY_PARAMETERS
    if (
        has_many_parameters
        and response_data.max_item_count < MAX_SPARSE_DENSITY * response_data.shape[0]
    ):
        min_response_count = int(
            response_data.presented_counts[response_data.presented_counts > 0].min()
        )
        sample = _subsample(response_data, stride=min_response_count // SUFFICIENT_EVENTS)
        return compute_block_diagonal_covariance(calibration, sample, response_data.size)
    if not parameter_count or response_data.size < response_data.max_item_count:
        return build_nan_covariance(calibration)
    if has_many_parameters and _is_long_test(calibration, response_data):
        # No large matrix is inverted, so a small sample suffices, except for each node's own block.
        has_enough_events = (
            response_data.size >= EXAMINEES_PER_PARAMETER * MANY_PARAMETERS
            and _count_rarest_category(calibration, response_data) >= RARE_EVENTS
        )
        sample = _select_sample(calibration, response_data, MIN_SIMULATED)
        blocks = None if has_enough_events else compute_expected_blocks(calibration, response_data)
        if covariances := compute_low_rank_covariance(
            calibration, sample, response_data.size, blocks
        ):
            return covariances
    sample = _select_sample(
        calibration, response_data, required_size=EXAMINEES_PER_PARAMETER * parameter_count
    )
    return compute_full_covariance(calibration, sample, response_data.size)


def _is_long_test(calibration: Calibration, response_data: ResponseData) -> bool:
    """Return whether the low-rank method applies: no booklets, weights or slope prior."""
    modeled_mask = calibration.parameters.active_mask.any(axis=0)
    densities = response_data.presented_counts[modeled_mask] / response_data.size
    return bool(
        modeled_mask.sum() >= LONG_TEST_ITEMS
        and densities.mean() >= LONG_TEST_DENSITY
        and densities.min() >= LONG_TEST_MIN_DENSITY
        and response_data.weights is None
        and not calibration.constraints.priors.slopes.strength[modeled_mask].any()
    )


def _select_sample(
    calibration: Calibration, response_data: ResponseData, required_size: int
) -> ResponseData:
    """Subsample a large dataset, or simulate one if there are under `required_size` examinees."""
    if response_data.size < required_size:
        return _simulate_sample(calibration, response_data, max(required_size, MIN_SIMULATED))
    events = SUFFICIENT_EVENTS if calibration.parameter_count < MANY_PARAMETERS else MIN_EVENTS
    stride = min(
        response_data.size // max(SUFFICIENT_EXAMINEES, 2 * required_size),
        _count_rarest_category(calibration, response_data) // events,
    )
    return _subsample(response_data, stride)


def _count_rarest_category(calibration: Calibration, response_data: ResponseData) -> int:
    """Count the examinees in the rarest category of any node."""
    parameters = calibration.parameters
    counts = (
        response_data.count_set_categories(parameters.model.nodes[nodes.trait], nodes)
        for nodes in parameters.layout.sets
    )
    return int(min(set_counts.min() for set_counts in counts))


def _subsample(response_data: ResponseData, stride: int) -> ResponseData:
    if response_data.weights is not None or response_data.groups is not None:
        return response_data  # a sample would miss the largest weights and the smallest groups
    return response_data.subsample(stride)


def _simulate_sample(
    calibration: Calibration, response_data: ResponseData, size: int
) -> ResponseData:
    """Replicate each examinee's items, weight and group, with responses drawn from the model."""
    parameters = calibration.parameters
    rng = np.random.default_rng(0)
    copies = np.tile(response_data.order, math.ceil(size / response_data.size))
    is_homogeneous = response_data.weights is None and response_data.groups is None
    if is_homogeneous and response_data.presented_counts.min() == response_data.size:
        copies = copies[:size]  # with one form, a partial copy has the design of a whole one
    groups = (
        np.zeros(len(copies), np.intp)
        if response_data.groups is None
        else response_data.groups[copies]
    )
    traits = np.empty((len(parameters.model.nodes), len(copies)))
    for group, population in enumerate(parameters.populations):
        traits[:, groups == group] = draw_traits(population, int(np.sum(groups == group)), rng)
    responses = draw_responses(parameters, traits, rng) * (
        response_data.codes.take(copies).to_dense() != 0
    )
    return ResponseData.from_responses(
        responses, None if response_data.weights is None else response_data.weights[copies], groups
    )
