"""Maximizes the calibration objective from one start, by accelerated, parameter-expanded EM."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.lbfgs import LbfgsHistory
from examlens.psychometrics.estimation.objective import Objective, ObjectiveState
from examlens.psychometrics.estimation.steps import apply_step, clip_step
from examlens.psychometrics.estimation.surrogate import SurrogateObjective
from examlens.psychometrics.families.family import MAX_INTERCEPT, MAX_SLOPE, SLOPE
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid

MAX_ITERATIONS = 1000
# Converged when the predicted log-likelihood gain of the next step is less than this.
TOLERANCE, TOLERANCE_PER_ANSWER = 1e-6, 1e-10
# The last step is taken without evaluating the objective. It must meet all three conditions:
MAX_LAST_STEP_SIZE = 0.03  # it changes no parameter by this much
FAST_CONVERGENCE_RATIO = 0.2  # predicted_gain / previous_predicted_gain is at most this
# The gain that remains after it is less than both of these. That gain is estimated as the predicted
# one times the largest of MIN_CONVERGENCE_RATIO and the last two such ratios.
MAX_REMAINING_GAIN, MAX_REMAINING_GAIN_PER_ANSWER = 0.005, 4e-9
MIN_CONVERGENCE_RATIO = 0.01
MAX_STEP_SCALE = 1000  # the maximum multiple of a proposed step's length
RELATIVE_ROUNDING_ERROR = 3e-7  # relative noise of a single-precision objective
SURROGATE_STEPS, SURROGATE_ITERATIONS = 3, 10  # the maximum steps, and sample passes for each
SURROGATE_TOLERANCE_PER_GAIN = 0.1  # a step's tolerance factor, over its predicted gain
MIN_SURROGATE_TOLERANCE_FACTOR = 0.1
# These replace MAX_LAST_STEP_SIZE and MIN_CONVERGENCE_RATIO, since such a step is more accurate.
SURROGATE_LAST_STEP_SIZE, MIN_SURROGATE_CONVERGENCE_RATIO = 0.08, 0.001


@dataclass(frozen=True)
class Calibration:
    parameters: Parameters
    constraints: Constraints
    converged: bool
    iterations: int  # passes over all of the responses
    value: float = 0.0  # of the objective, per examinee
    log_likelihood: float = 0.0  # on the calibration grid, so valid only for comparing models
    history: LbfgsHistory = field(default_factory=LbfgsHistory)  # the curvature at the estimate

    @property
    def unstable(self) -> Bools:
        """(traits, items): the nodes whose estimate is at a bound."""
        unstable = np.zeros_like(self.parameters.active_mask)
        for nodes, values in self.parameters.iter_sets():
            at_bound = np.abs(values[:, SLOPE]) >= MAX_SLOPE - 1e-6
            at_bound |= (
                np.abs(values[:, nodes.family.intercepts]).max(axis=1) >= MAX_INTERCEPT - 1e-6
            )
            is_estimated = self.constraints.free[nodes.parameter_indices].any(axis=1)
            unstable[nodes.trait, nodes.items] = at_bound & is_estimated
        return unstable

    @property
    def parameter_count(self) -> int:
        return int(self.constraints.free.sum()) - max(len(self.constraints.shared_slopes) - 1, 0)


@dataclass
class Optimizer:
    """Maximizes the objective from one start to the nearest local maximum."""

    objective: Objective
    on_iteration: Callable[[], None]
    max_iterations: int = field(default_factory=lambda: MAX_ITERATIONS)
    tolerance_factor: float = 1  # multiplies the default tolerance
    max_last_step: float = MAX_LAST_STEP_SIZE
    iterations: int = 0

    def run(self, start: Parameters, history: LbfgsHistory) -> Calibration:
        return self._iterate(self._evaluate_start(start), history)

    def run_with_surrogate(
        self, start: Parameters, history: LbfgsHistory, sample: ResponseData
    ) -> Calibration:
        """Step to the maxima of `SurrogateObjective`s. If one fails, continue as `run` does."""
        state, previous_gain = self._evaluate_start(start), 0.0
        examinees = self.objective.response_data.size
        for _ in range(SURROGATE_STEPS):
            predicted_gain = state.gradient @ state.compute_em_step(state.gradient) / 2 * examinees
            fitted = Optimizer(
                SurrogateObjective.from_state(self.objective, sample, state),
                self.on_iteration,
                SURROGATE_ITERATIONS,
                max(SURROGATE_TOLERANCE_PER_GAIN * predicted_gain, MIN_SURROGATE_TOLERANCE_FACTOR),
                SURROGATE_LAST_STEP_SIZE,
            )._iterate(state, deepcopy(history))
            if not fitted.converged:
                break
            gain = abs(state.gradient @ (fitted.parameters.to_vector() - state.vector)) / 2
            ratio = _estimate_convergence_ratio(
                gain, previous_gain, MIN_SURROGATE_CONVERGENCE_RATIO
            )
            if ratio <= FAST_CONVERGENCE_RATIO and gain * ratio * examinees < MAX_REMAINING_GAIN:
                return replace(fitted, iterations=self.iterations)
            grids = self._select_grids(fitted.parameters, state.grids)
            if not _is_non_decreasing(state, trial := self._evaluate(fitted.parameters, grids)):
                break
            state, history, previous_gain = trial, fitted.history, gain
        return self._iterate(state, history)

    def _evaluate_start(self, start: Parameters) -> ObjectiveState:
        self.iterations = 0
        return self._evaluate(start, self.objective.build_grids(start))

    def _iterate(self, state: ObjectiveState, history: LbfgsHistory) -> Calibration:
        examinees = self.objective.response_data.size
        answers = self.objective.response_data.presented_counts.sum()
        tolerance = self.tolerance_factor * (TOLERANCE + TOLERANCE_PER_ANSWER * answers) / examinees
        max_remaining_gain = min(MAX_REMAINING_GAIN, MAX_REMAINING_GAIN_PER_ANSWER * answers)
        max_remaining_gain *= self.tolerance_factor / examinees
        step_scale, previous_predicted_gain, previous_ratio = 1.0, 0.0, 0.0
        while True:
            step = history.compute_step(state)
            # On a quadratic, a Newton step gains half of its product with the gradient.
            predicted_gain = (
                max(state.gradient @ step, state.gradient @ state.compute_em_step(state.gradient))
                / 2
            )
            ratio = _estimate_convergence_ratio(
                predicted_gain, previous_predicted_gain, MIN_CONVERGENCE_RATIO
            )
            is_last = (
                ratio <= FAST_CONVERGENCE_RATIO
                and predicted_gain * max(ratio, previous_ratio) < max_remaining_gain
                and np.abs(step).max() < self.max_last_step
            )
            converged = bool(is_last or predicted_gain < tolerance)
            if converged or self.iterations >= self.max_iterations:
                break
            trial = self._evaluate_step(state, step_scale * step)
            if not _is_non_decreasing(state, trial) and history.add_step(state, trial):
                # The failed step improved the estimate of the curvature, so try again.
                trial = self._evaluate_step(state, history.compute_step(state))
            if not _is_non_decreasing(state, trial):
                history.clear()
                trial = self._take_em_step(state)
            if trial is state and step_scale == MAX_STEP_SCALE:
                break  # no step of any length increases the objective
            # A convex region gives no usable curvature, so lengthen the step.
            is_concave = history.add_step(state, trial)
            step_scale = 1.0 if is_concave else min(3 * step_scale, MAX_STEP_SCALE)
            previous_ratio = min(ratio, 1) if previous_predicted_gain else 0
            state, previous_predicted_gain = trial, float(predicted_gain)
        return Calibration(
            parameters=apply_step(state, step, self.objective.constraints)
            if is_last
            else state.parameters,
            constraints=self.objective.constraints,
            converged=converged,
            iterations=self.iterations,
            value=state.value + is_last * predicted_gain,
            log_likelihood=state.derivatives.log_likelihood + is_last * predicted_gain * examinees,
            history=history,
        )

    def _evaluate_step(self, state: ObjectiveState, step: Floats) -> ObjectiveState:
        trial_parameters = apply_step(state, step, self.objective.constraints)
        return self._evaluate(trial_parameters, self._select_grids(trial_parameters, state.grids))

    def _take_em_step(self, state: ObjectiveState) -> ObjectiveState:
        """Take an unaccelerated step, backtracking until the objective does not decrease."""
        step = clip_step(state, state.compute_em_step(state.gradient))
        for length in 0.3 ** np.arange(12):
            trial = self._evaluate(
                apply_step(state, length * step, self.objective.constraints), state.grids
            )
            if _is_non_decreasing(state, trial):
                grids = self._select_grids(trial.parameters, state.grids)
                return trial if grids is state.grids else self._evaluate(trial.parameters, grids)
        return state

    def _evaluate(self, parameters: Parameters, grids: list[Grid]) -> ObjectiveState:
        self.on_iteration()
        self.iterations += 1
        return self.objective.evaluate(parameters, grids)

    def _select_grids(self, parameters: Parameters, current: list[Grid]) -> list[Grid]:
        """Keep the `current` grids while adequate, since a new grid perturbs the objective."""
        required = self.objective.build_grids(parameters)
        return current if all(map(Grid.can_replace, current, required, strict=True)) else required


def _estimate_convergence_ratio(gain: float, previous_gain: float, minimum: float) -> float:
    """Estimate the next step's gain over `gain`. `previous_gain` is 0 at the first step."""
    return max(gain / previous_gain, minimum) if previous_gain else FAST_CONVERGENCE_RATIO


def _is_non_decreasing(before: ObjectiveState, after: ObjectiveState) -> bool:
    """Return whether the objective did not decrease by more than rounding error."""
    return after.value >= before.value - RELATIVE_ROUNDING_ERROR * abs(before.value)
