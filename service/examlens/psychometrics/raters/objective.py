"""The marginal log-likelihood of responses and ratings, for the engine's optimizer."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Precision, safe_divide
from examlens.psychometrics.estimation.constraints import Constraints
from examlens.psychometrics.estimation.derivatives import Derivatives
from examlens.psychometrics.estimation.objective import (
    Objective,
    ObjectiveState,
)
from examlens.psychometrics.families.family import SLOPE, compute_category_variance
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.node_derivatives import compute_fisher_information
from examlens.psychometrics.likelihood.posterior import Posterior
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import CALIBRATION_SPACING, Grid
from examlens.psychometrics.raters.model import PROFICIENCY, RaterEffects
from examlens.psychometrics.raters.posterior import FacetQuadrature, RatedData
from examlens.psychometrics.raters.subsets import RaterSubsets

MIN_SCRIPT_SD, MAX_SCRIPT_SD = 0.05, 5.0
MAX_SEVERITY = 30.0
# A severity has a normal prior about 0. Its SD is about 1 logit for a rater with one rating, and
# rises to MAX_PRIOR_SD at PRIOR_MAX_RATINGS, where it only keeps extreme estimates finite.
PRIOR_MAX_RATINGS, MAX_PRIOR_SD = 30, 5.0
_SCRIPT_SD = -1  # the index of log τ in the vector


def compute_prior_precisions(rating_counts: Floats) -> Floats:
    precisions: Floats = np.maximum(1 - rating_counts / PRIOR_MAX_RATINGS, 0) ** 2
    return precisions + MAX_PRIOR_SD**-2


@dataclass(frozen=True)
class FacetParameters(Parameters):
    """Its vector continues with the severities and log τ. That entry is unused if τ is 0."""

    effects: RaterEffects
    subsets: RaterSubsets

    @classmethod
    def extend(
        cls, parameters: Parameters, effects: RaterEffects, subsets: RaterSubsets
    ) -> FacetParameters:
        return cls(parameters.layout, parameters.values, parameters.populations, effects, subsets)

    def to_base(self) -> Parameters:
        return Parameters(self.layout, self.values, self.populations)

    @property
    def severity_slice(self) -> slice:
        return slice(-len(self.effects.severities) - 1, _SCRIPT_SD)

    def to_vector(self) -> Floats:
        log_sd = np.log(self.effects.script_sd or 1)
        return np.concatenate([super().to_vector(), self.effects.severities, [log_sd]])

    def with_vector(self, vector: Floats) -> FacetParameters:
        script_sd = float(np.exp(vector[_SCRIPT_SD])) if self.effects.script_sd else 0.0
        effects = RaterEffects(self.subsets.center(vector[self.severity_slice]), script_sd)
        return self.extend(super().with_vector(vector), effects, self.subsets)

    def get_population_view(self, vector: Floats) -> Floats:
        return super().get_population_view(vector[: self.severity_slice.start])

    def extend_constraints(self, constraints: Constraints) -> Constraints:
        ones = np.ones(len(self.effects.severities))
        has_script_sd = self.effects.script_sd > 0
        return replace(
            constraints,
            free=np.concatenate([constraints.free, ones > 0, [has_script_sd]]),
            lower=np.hstack([constraints.lower, -MAX_SEVERITY * ones, np.log(MIN_SCRIPT_SD)]),
            upper=np.hstack([constraints.upper, MAX_SEVERITY * ones, np.log(MAX_SCRIPT_SD)]),
        )


@dataclass(frozen=True)
class _FacetState(ObjectiveState):
    """The complete-data information is per examinee."""

    rater_information: Floats
    script_sd_information: float

    def compute_em_step(self, gradient: Floats) -> Floats:
        parameters, step = cast(FacetParameters, self.parameters), super().compute_em_step(gradient)
        raters = parameters.severity_slice
        step[raters] += parameters.subsets.compute_step(gradient[raters], self.rater_information)
        if self.movable[_SCRIPT_SD]:
            step[_SCRIPT_SD] += gradient[_SCRIPT_SD] / self.script_sd_information
        return step


class _CountingQuadrature(FacetQuadrature):
    """Accumulates the ratings' expected counts while the engine's E-step visits each block."""

    is_thread_safe = False

    def __init__(
        self, parameters: FacetParameters, data: RatedData, grids: list[Grid], dtype: Precision
    ) -> None:
        super().__init__(parameters, parameters.effects, data, grids, dtype)
        self.trials = np.zeros((len(data.ratings.cells), len(self.quality)))
        self.slope_sums = np.zeros(parameters.layout.item_count)  # Σ category·E[q]
        self.script_sd_gradient = 0.0

    def compute_posterior(self, block: Block, log_factor: Floats | None = None) -> Posterior:
        posterior, quality = self.compute_joint_posterior(block)
        rated, marginals = self.data.get_block(block), quality.marginals
        sd_gradients = quality.sd_gradients
        if block.weights is not None:
            marginals = marginals * block.weights[quality.row_examinees, None].astype(self.dtype)
            sd_gradients = sd_gradients * block.weights[rated.ratings.script_examinees]
        self.trials[rated.cells] += quality.cell_counts.T @ marginals
        products = rated.category_sums * (marginals @ self.quality)[quality.script_rows]
        self.slope_sums += np.bincount(rated.ratings.script_items, products, len(self.slope_sums))
        self.script_sd_gradient += float(sd_gradients.sum(dtype=float))
        return posterior


@dataclass(frozen=True)
class FacetObjective(Objective):
    """Its parameters are `FacetParameters`, and its constraints have been extended by them."""

    data: RatedData

    def build_grids(self, parameters: Parameters) -> list[Grid]:
        return self.data.load.refine_grids(
            super().build_grids(parameters),
            parameters.select_nodes(self.data.rated_mask),
            cast(FacetParameters, parameters).effects.script_sd,
            CALIBRATION_SPACING,
        )

    def evaluate(self, parameters: Parameters, grids: list[Grid]) -> ObjectiveState:
        parameters, examinee_count = cast(FacetParameters, parameters), self.response_data.size
        quadrature = _CountingQuadrature(parameters, self.data, grids, self.dtype)
        derivatives = self._embed(parameters, quadrature)
        rater_information = self._add_ratings(derivatives, parameters, quadrature)
        severities = parameters.effects.severities
        precisions = compute_prior_precisions(parameters.subsets.rating_counts)
        derivatives.gradient[parameters.severity_slice] -= precisions * severities
        state = self.build_state(parameters, grids, derivatives)
        if state.movable[_SCRIPT_SD] and not self.constraints.anchored[PROFICIENCY]:
            # τ is in units of proficiency, so it shrinks as the expanded population's SD grows.
            state.expansion[2 * len(parameters.model.nodes) - 1, _SCRIPT_SD] = -1
        log_prior = -0.5 * float(precisions @ severities**2)
        return _FacetState(
            **vars(replace(state, value=state.value + log_prior / examinee_count)),
            rater_information=(rater_information + precisions) / examinee_count,
            script_sd_information=2 * len(self.data.ratings.script_starts) / examinee_count,
        )

    def _embed(self, parameters: FacetParameters, quadrature: _CountingQuadrature) -> Derivatives:
        """Run the E-step, and lay out its derivatives for all of the nodes in `parameters`."""
        unrated = quadrature.parameters
        counts = self._compute_counts(quadrature)
        partial = Derivatives.from_counts(quadrature, counts, self.response_data)
        gradient = np.zeros(len(self.constraints.free))
        parameters.get_population_view(gradient)[:] = unrated.get_population_view(partial.gradient)
        unrated_sets = zip(unrated.layout.sets, partial.node_informations, strict=True)
        informations: list[Floats] = []
        for nodes in parameters.layout.sets:
            informations.append(np.zeros((len(nodes.items), nodes.family.size, nodes.family.size)))
            if (is_unrated := ~self.data.rated_mask[nodes.trait, nodes.items]).any():
                unrated_nodes, informations[-1][is_unrated] = next(unrated_sets)
                nodes.get_view(gradient)[is_unrated] = unrated_nodes.get_view(partial.gradient)
        constant = self.data.compute_log_constant(parameters, parameters.effects)
        return Derivatives(
            partial.log_likelihood + constant,
            gradient,
            informations,
            partial.population_informations,
        )

    def _add_ratings(
        self, derivatives: Derivatives, parameters: FacetParameters, counts: _CountingQuadrature
    ) -> Floats:
        """Add the ratings' terms to `derivatives`, and return each severity's information.

        A node's information pools its raters. It only preconditions a step, so need not be exact.
        """
        data, quality = self.data, counts.quality.astype(float)
        cell_means, cell_variances = np.zeros((2, len(counts.trials)))
        for (nodes, values), information in zip(
            parameters.iter_sets(), derivatives.node_informations, strict=True
        ):
            if not (batches := [batch for batch in counts.cell_batches if batch.nodes is nodes]):
                continue
            family = nodes.family
            categories = np.arange(1.0, family.steps + 1)[:, None, None]
            trials = np.zeros((len(nodes.items), len(quality)))
            expected = np.zeros((family.steps, *trials.shape))
            for batch in batches:
                cell_trials = counts.trials[batch.rows]
                probabilities = family.compute_probabilities(batch.values, quality)
                cell_expected = cell_trials * probabilities
                variances = compute_category_variance(categories, probabilities)
                cell_means[batch.rows] = categories.ravel() @ cell_expected.sum(axis=2)
                cell_variances[batch.rows] = (cell_trials * variances).sum(axis=1)
                members, starts = np.unique(batch.node_indices, return_index=True)
                trials[members] += np.add.reduceat(cell_trials, starts)
                expected[:, members] += np.add.reduceat(cell_expected, starts, axis=1)
            by_values = family.compute_derivatives(values, quality)
            gradient = nodes.get_view(derivatives.gradient)
            gradient -= (by_values @ expected[..., None]).sum(axis=0)[..., 0]
            gradient[:, SLOPE] += counts.slope_sums[nodes.items]
            gradient[:, family.intercepts] += data.count_steps_reached(nodes.items, family.steps)
            pooled = safe_divide(expected, trials, otherwise=0)
            information += compute_fisher_information(pooled, by_values, trials)
        raters, size = data.ratings.cells.raters + 1, data.ratings.rater_count + 1
        expected_sums = np.bincount(raters, cell_means, size)[1:]
        derivatives.gradient[parameters.severity_slice] = expected_sums - data.rater_sums
        derivatives.gradient[_SCRIPT_SD] = counts.script_sd_gradient
        return np.bincount(raters, cell_variances, size)[1:].astype(float)
