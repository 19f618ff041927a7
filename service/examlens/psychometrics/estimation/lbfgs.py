"""Quasi-Newton acceleration of EM: L-BFGS, with the EM step as its initial Newton step.

EM uses the complete-data curvature, which is too high in directions with missing information. Each
past step, with the change in the gradient over it, measures the true curvature along that step.
L-BFGS corrects the EM step to agree with all of them (Nocedal and Wright 2006, 7.2).
"""

from typing import NamedTuple

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.estimation.objective import ObjectiveState

HISTORY_SIZE = 24  # steps
# The curvature far from the maximum is misleading. A step is discarded if its gain per examinee
# reaches the first value, or the second value times the latest gain.
MAX_STEP_GAIN, STALE_RATIO = 0.04, 300


class _CurvaturePair(NamedTuple):
    step: Floats
    gradient_decrease: Floats
    gain: float  # their product: about twice what the objective gained, for each examinee


class LbfgsHistory:
    def __init__(self) -> None:
        self._pairs: list[_CurvaturePair] = []

    def clear(self) -> None:
        self._pairs = []

    def add_step(self, before: ObjectiveState, after: ObjectiveState) -> bool:
        """Record a step and return true, unless the objective is convex along it."""
        step, gradient_decrease = after.vector - before.vector, before.gradient - after.gradient
        if (gain := float(step @ gradient_decrease)) <= 0:
            return False
        recent = [pair for pair in self._pairs if pair.gain < STALE_RATIO * gain]
        if gain < MAX_STEP_GAIN or after.value < before.value:
            recent.append(_CurvaturePair(step, gradient_decrease, gain))
        self._pairs = recent[-HISTORY_SIZE:]
        return True

    def compute_step(self, state: ObjectiveState) -> Floats:
        gradient = state.gradient * state.movable
        # A step in a parameter that is now at a bound is uninformative about the others.
        fixed_mask = ~state.movable
        usable = [pair for pair in self._pairs if not pair.step[fixed_mask].any()]
        if not usable:
            return state.compute_em_step(gradient)
        steps = np.array([pair.step for pair in usable])
        gradient_decreases = np.array([pair.gradient_decrease for pair in usable]) * state.movable
        # The two loops of L-BFGS, as triangular solves (Byrd, Nocedal and Schnabel 1994).
        products = steps @ gradient_decreases.T
        inverse = np.linalg.inv(np.triu(products))
        coefficients = inverse @ (steps @ gradient)
        em_step = state.compute_em_step(gradient - coefficients @ gradient_decreases)
        corrections = inverse.T @ (
            products.diagonal() * coefficients - gradient_decreases @ em_step
        )
        step: Floats = em_step + corrections @ steps
        return step
