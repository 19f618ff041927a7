"""Each examinee's posterior over the grid, by matrix products alone.

The likelihood factors as L₁(θ₁)·L₂(θ₂), so with prior weights W a marginal posterior is
L₁ ∘ (W L₂), and the product grid is never formed for an examinee.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Precision
from examlens.psychometrics.likelihood.blocks import Block, BlockLikelihood, multiply
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid, compute_log_weights
from examlens.psychometrics.models.trait_tables import Rows, TraitTables

# Logs are clipped to this minimum before exp, so that a product of two is never a slow denormal.
MIN_LOG: dict[Precision, float] = {np.float32: -40.0, np.float64: -340.0}
# A smaller scaled likelihood may be distorted by that clipping in single precision.
_MIN_FLOAT32_LIKELIHOOD = np.exp(-28.0)


@dataclass(frozen=True)
class Posterior:
    likelihoods: list[BlockLikelihood]  # by trait
    marginals: list[Floats]  # by trait: (points, examinees), columns summing to 1
    factors: list[Floats]  # the joint posterior is factors[0] ⊗ factors[1] ∘ prior
    prior: Floats  # the group's weight at every point of the product grid
    log_likelihoods: Floats  # (examinees,), less the constants of the linear nodes

    def compute_population_counts(self, weights: Floats | None) -> Floats:
        """Compute the block's expected examinee count at every point of the product grid."""
        first = self.factors[0] if weights is None else self.factors[0] * weights
        counts: Floats
        if len(self.factors) == 1:
            counts = first.sum(axis=1)
        else:
            counts = multiply(first, self.factors[1].T) * self.prior
        return counts

    def compute_means(self, theta: list[Floats]) -> Floats:
        """Compute the posterior means, (traits, examinees), from each trait's grid `theta`."""
        return np.array(
            [grid @ marginal for grid, marginal in zip(theta, self.marginals, strict=True)]
        )

    def compute_expectation(self, function: Floats) -> Floats:
        """Compute each examinee's posterior mean of `function`, given on the product grid."""
        dtype = self.factors[0].dtype
        if len(self.factors) == 1:
            means: Floats = function.astype(dtype) @ self.marginals[0]
        else:
            inner = (function * self.prior).astype(dtype) @ self.factors[1]
            means = np.einsum("qn,qn->n", inner, self.factors[0])
        return means


class Quadrature:
    """A parameter set tabulated on grids, from which any block's posterior is computed."""

    is_tabulable = True  # false if a subclass adds to the likelihood of the responses
    is_thread_safe = True  # false if a subclass's `compute_posterior` has side effects

    def __init__(self, parameters: Parameters, grids: list[Grid], dtype: Precision) -> None:
        self.parameters, self.grids, self.dtype = parameters, grids, dtype
        self.log_priors = log_priors = [
            compute_log_weights(population, grids) for population in parameters.populations
        ]
        self.priors: list[Floats] = [
            np.exp(np.maximum(log_prior, MIN_LOG[dtype])) for log_prior in log_priors
        ]
        self.theta: list[Floats] = [grid.theta.astype(dtype) for grid in grids]
        self._cast_priors = [prior.astype(dtype) for prior in self.priors]
        self.tables = []
        for trait, grid in enumerate(grids):
            # A single trait's prior is added to its table at no cost. That of two traits
            # does not factor, and is applied as a matrix instead.
            flat: list[Floats] = [np.zeros(grid.points)] * len(log_priors)
            in_table = log_priors if len(grids) == 1 else flat
            self.tables.append(TraitTables(parameters, trait, grid.theta, in_table, dtype))

    @cached_property
    def _float64_quadrature(self) -> Quadrature:
        return Quadrature(self.parameters, self.grids, np.float64)

    def compute_posterior(self, block: Block, log_factor: Floats | None = None) -> Posterior:
        """`log_factor` is (points, examinees), and is added to the last trait's log-likelihood."""
        block_likelihoods = [block.compute_likelihood(tables) for tables in self.tables]
        factors = [trait_likelihood.log_likelihood for trait_likelihood in block_likelihoods]
        if log_factor is not None:
            factors[-1] += log_factor
        if len(factors) == 1:
            return self._normalize_single_trait(block_likelihoods, factors[0], block.group)
        log_scale = sum(exponentiate_columns(factor) for factor in factors)
        # The products are in place, since allocating an array costs as much as filling it.
        prior = self._cast_priors[block.group]
        first_marginal = prior @ factors[1]
        likelihood = np.einsum("qn,qn->n", first_marginal, factors[0])
        if self.dtype is np.float32 and likelihood.min() < _MIN_FLOAT32_LIKELIHOOD:
            return self._float64_quadrature.compute_posterior(block, log_factor)
        factors[0] *= 1 / likelihood
        first_marginal *= factors[0]
        second_marginal = prior.T @ factors[0]
        second_marginal *= factors[1]
        return Posterior(
            likelihoods=block_likelihoods,
            marginals=[first_marginal, second_marginal],
            factors=factors,
            prior=self.priors[block.group],
            log_likelihoods=np.log(likelihood) + log_scale,
        )

    def compute_posterior_at(self, statistics: Floats, items: Rows, group: int) -> Posterior:
        """Compute the posterior of a single trait, for examinees who were administered the linear
        nodes of `items`, and whose Σ a·x are `statistics`."""
        (tables,) = self.tables
        logs = np.outer(tables.theta, statistics)
        logs += tables.compute_uniform_constant(items, group)[:, None]
        peaks = logs.max(axis=0)
        logs -= peaks  # in double precision, since these can be large
        posterior = self._normalize_single_trait([], logs.astype(self.dtype, copy=False), group)
        return replace(posterior, log_likelihoods=posterior.log_likelihoods + peaks)

    def _normalize_single_trait(
        self, likelihoods: list[BlockLikelihood], logs: Floats, group: int
    ) -> Posterior:
        log_scale = exponentiate_columns(logs)
        likelihood = logs.sum(axis=0)
        logs *= 1 / likelihood
        return Posterior(
            likelihoods=likelihoods,
            marginals=[logs],
            factors=[logs],
            prior=self.priors[group],
            log_likelihoods=np.log(likelihood) + log_scale,
        )


def exponentiate_columns(logs: Floats) -> Floats:
    """Exponentiate `logs` in place, with each column's maximum at 1. Return the log maxima."""
    peak = logs.max(axis=0)
    logs -= peak
    logs.clip(MIN_LOG[logs.dtype.type], 0.0, out=logs)
    np.exp(logs, out=logs)
    peaks: Floats = peak.astype(np.float64)
    return peaks
