"""The calibration objective: the marginal log-likelihood plus the log priors."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, Precision
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.derivatives import Derivatives
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.expectation import (
    ExpectedCounts,
    compute_expected_counts,
)
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.priors import LogPrior
from examlens.psychometrics.models.quadrature import (
    Grid,
    build_calibration_grids,
)

_FLOAT32_MIN_RESPONSES = 50_000  # answers; below this, double precision costs no more
_RIDGE = 1e-7  # per examinee: keeps a flat node's information invertible


@dataclass(frozen=True)
class ObjectiveState:
    """The objective and its gradient, per examinee, at one set of parameters."""

    parameters: Parameters
    grids: list[Grid]
    vector: Floats
    value: float
    derivatives: Derivatives  # without the priors
    gradient: Floats
    movable: Bools  # free, and not at an active bound
    node_covariances: list[Floats]  # by set: (items, size, size), approximate inverse information
    expansion: Floats  # see `_compute_expansion`
    population_covariances: Floats  # (populations, parameters, parameters)

    def compute_em_step(self, gradient: Floats) -> Floats:
        """Compute the parameter-expanded EM step (Liu, Rubin and Wu, 1998), by Fisher scoring.

        Plain EM converges slowly in the traits' location and scale, which the reference population
        fixes. So that population is updated too, and its update is mapped onto the rest.
        """
        parameters = self.parameters
        reference, *others = self.population_covariances
        step = self.expansion.T @ (reference @ (self.expansion @ gradient))
        for nodes, covariance in zip(parameters.layout.sets, self.node_covariances, strict=True):
            nodes.get_view(step)[:] += np.einsum("nij,nj->ni", covariance, nodes.get_view(gradient))
        for group, covariance in enumerate(others, start=1):
            parameters.get_population_view(step)[group] += (
                covariance @ parameters.get_population_view(gradient)[group]
            )
        return np.asarray(step)


@dataclass(frozen=True)
class Objective:
    """What `Optimizer` maximizes. The many-facet model extends it."""

    response_data: ResponseData
    constraints: Constraints

    @property
    def dtype(self) -> Precision:
        size = self.response_data.size * self.response_data.max_item_count
        return np.float32 if size >= _FLOAT32_MIN_RESPONSES else np.float64

    def build_grids(self, parameters: Parameters) -> list[Grid]:
        return build_calibration_grids(parameters, self.response_data.max_item_count)

    def evaluate(self, parameters: Parameters, grids: list[Grid]) -> ObjectiveState:
        """Evaluate the objective and its derivatives in one pass over the responses."""
        quadrature = Quadrature(parameters, grids, self.dtype)
        counts = self._compute_counts(quadrature)
        derivatives = Derivatives.from_counts(quadrature, counts, self.response_data)
        return self.build_state(parameters, grids, derivatives)

    def _compute_counts(self, quadrature: Quadrature) -> ExpectedCounts:
        return compute_expected_counts(quadrature, self.response_data, by_point=False)

    def build_state(
        self, parameters: Parameters, grids: list[Grid], derivatives: Derivatives
    ) -> ObjectiveState:
        """Add the priors and the constraints to `derivatives`."""
        constraints, examinees = self.constraints, self.response_data.size
        vector, prior = parameters.to_vector(), _evaluate_log_prior(parameters, constraints)
        gradient, shared_slopes = derivatives.gradient + prior.gradient, constraints.shared_slopes
        if len(shared_slopes):
            gradient[shared_slopes] = gradient[shared_slopes].mean()

        distance_to_bound = np.where(
            gradient > 0, constraints.upper - vector, vector - constraints.lower
        )
        movable = constraints.free & (distance_to_bound > 1e-9)
        expansion = _compute_expansion(parameters, constraints) * movable
        # 1 for the parameters that get a direct EM step. A shared slope changes only with the
        # scale of its trait, and the reference population is updated where the expansion applies.
        step_mask = movable.astype(float)
        step_mask[shared_slopes] = 0
        parameters.get_population_view(step_mask)[0] = expansion.any(axis=1)
        node_covariances = []
        for nodes, information in zip(
            parameters.layout.sets, derivatives.node_informations, strict=True
        ):
            of_prior = nodes.get_view(prior.curvature)[..., None] * np.eye(nodes.family.size)
            total = (information + of_prior) / examinees
            node_covariances.append(_invert(total, nodes.get_view(step_mask)))
        population_covariances = _invert(
            derivatives.population_informations / examinees,
            parameters.get_population_view(step_mask),
        )
        if missing := derivatives.missing_information:
            node_covariances = [
                missing.inflate_node_covariance(set_index, covariance, 1 / examinees)
                for set_index, covariance in enumerate(node_covariances)
            ]
            population_covariances[:, -1, -1] *= missing.correlation_inflation
        return ObjectiveState(
            parameters=parameters,
            grids=grids,
            vector=vector,
            value=(derivatives.log_likelihood + prior.value) / examinees,
            derivatives=derivatives,
            gradient=gradient * constraints.free / examinees,
            movable=movable,
            node_covariances=node_covariances,
            expansion=expansion,
            population_covariances=population_covariances,
        )


def _evaluate_log_prior(parameters: Parameters, constraints: Constraints) -> LogPrior:
    """Evaluate the priors on slopes and lower asymptotes, indexed like the parameter vector."""
    priors, value = constraints.priors, 0.0
    gradient, curvature = np.zeros((2, len(constraints.free)))
    if priors.slopes.strength.any():
        for indices, slopes in zip(parameters.layout.slope_indices, parameters.slopes, strict=True):
            estimated = (indices >= 0) & constraints.free[indices]
            slope_term = priors.slopes.evaluate(slopes, estimated)
            value += slope_term.value
            gradient[indices[estimated]] = slope_term.gradient[estimated]
            curvature[indices[estimated]] = slope_term.curvature[estimated]
    for nodes in parameters.layout.sets:
        if nodes.family.asymptote_index is not None:
            indices = nodes.parameter_indices[:, nodes.family.asymptote_index]
            asymptote_prior = priors.asymptotes.select_items(nodes.items)
            asymptote_term = asymptote_prior.evaluate(
                parameters.values[indices], constraints.free[indices]
            )
            value += asymptote_term.value
            gradient[indices], curvature[indices] = (
                asymptote_term.gradient,
                asymptote_term.curvature,
            )
    return LogPrior(value, gradient, curvature)


def _compute_expansion(parameters: Parameters, constraints: Constraints) -> Floats:
    """Compute the Jacobian of the vector by the parameters of the reference population.

    Its rows are that population's means, log SDs and correlation. The correlation, and the mean
    and SD of a trait that fixed items anchor, are in the vector, and so have unit rows.

    Any other trait has mean 0 and SD 1 by convention, so to move those is to move all else. With
    θ = m + s·θ′, a logit a·θ + d becomes (a·s)·θ′ + (d + a·m), and another group's mean and log SD
    become (mean − m)/s and log SD − log s. The rows are the derivatives of these by m and log s.
    """
    traits = len(constraints.anchored)
    expansion = np.zeros((2 * traits + 1, len(constraints.free)))
    for parameter, row in enumerate(expansion):
        parameters.get_population_view(row)[0, parameter] = 1
    for trait in np.flatnonzero(~constraints.anchored).tolist():
        mean, log_sd = trait, traits + trait
        by_mean, by_scale = expansion[mean], expansion[log_sd]
        for nodes, values in parameters.iter_sets(trait):
            nodes.get_view(by_mean)[:, nodes.family.intercepts] = values[:, SLOPE, None]
            nodes.get_view(by_scale)[:, SLOPE] = values[:, SLOPE]
        for group, population in enumerate(parameters.populations[1:], start=1):
            parameters.get_population_view(by_mean)[group, mean] = -1
            parameters.get_population_view(by_scale)[group, mean] = -population.mean[trait]
            parameters.get_population_view(by_scale)[group, log_sd] = -1
    return expansion


def _invert(information: Floats, keep_mask: Floats) -> Floats:
    """Invert the rows and columns of each matrix where `keep_mask` is 1, with 0 elsewhere."""
    pair_mask = keep_mask[..., :, None] * keep_mask[..., None, :]
    inverse: Floats = (
        np.linalg.inv(information * pair_mask + _RIDGE * np.eye(keep_mask.shape[-1])) * pair_mask
    )
    return inverse
