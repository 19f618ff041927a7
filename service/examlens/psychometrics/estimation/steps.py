"""Clipping and application of a proposed optimizer step."""

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.objective import ObjectiveState
from examlens.psychometrics.families.family import MAX_SLOPE, SLOPE
from examlens.psychometrics.models.parameters import Parameters

_MAX_POPULATION_STEP = 0.7


def apply_step(state: ObjectiveState, step: Floats, constraints: Constraints) -> Parameters:
    vector = (state.vector + clip_step(state, step)).clip(constraints.lower, constraints.upper)
    adjusted = vector.copy()
    for nodes, values in state.parameters.iter_sets():
        nodes.get_view(adjusted)[:] = nodes.family.adjust_step(values, nodes.get_view(vector))
    vector = np.where(state.movable, adjusted, vector)
    return state.parameters.with_vector(vector.clip(constraints.lower, constraints.upper))


def clip_step(state: ObjectiveState, step: Floats) -> Floats:
    """Scale each node's part of `step` to lie within its trust region."""
    size, excess = state.parameters.layout.size, np.ones(len(step))
    for nodes, values in state.parameters.iter_sets():
        node_step = nodes.get_view(step)
        limits = nodes.family.get_step_limits(values, node_step)
        # Scale the whole node's step to stop at the slope's bound. Clipping only the slope would
        # make it inconsistent with the intercepts.
        distance_to_bound = MAX_SLOPE - values[:, SLOPE] * np.sign(node_step[:, SLOPE])
        np.minimum(
            limits[:, SLOPE],
            distance_to_bound,
            out=limits[:, SLOPE],
            where=distance_to_bound > 1e-9,
        )
        nodes.get_view(excess)[:] = np.maximum(
            (np.abs(node_step) / limits).max(axis=1, keepdims=True), 1
        )
    if state.parameters.model.common_slope:
        excess[:size] = excess.max()
    clipped = step / excess
    clipped[size:] = step[size:].clip(-_MAX_POPULATION_STEP, _MAX_POPULATION_STEP)
    return clipped
