"""The E-step of Bock and Aitkin (1981): expected counts on the grid, in one pass over the data.

Each examinee's responses are counted at each grid point, weighted by their posterior there.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.data.interpolation import ESTIMATION_DEGREE
from examlens.psychometrics.likelihood.blocks import Block, multiply
from examlens.psychometrics.likelihood.complete_form import CompleteForm
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.likelihood.tabulation import TabulatedPosterior, can_tabulate_posterior
from examlens.psychometrics.models.layout import NodeSet, TraitDesign
from examlens.psychometrics.models.trait_tables import ALL, Rows


@dataclass(frozen=True)
class TraitCounts:
    """Examinees, by their weights, at each point of one trait's grid."""

    design: TraitDesign
    theta: Floats
    trials: Floats  # (items, points): those to whom the node was administered
    indicators: Floats  # (indicators, points): those in each category of a nonlinear node
    category_sums: Floats  # (items, points), of linear nodes; filled only `by_point`
    slope_sums: Floats  # (items,), of linear nodes: Σ category·E[θ]

    def get_category_counts(self, nodes: NodeSet) -> Floats:
        """Return the counts for nonlinear `nodes`: (steps, items, points)."""
        return self.indicators[self.design.get_indicator_slice(nodes)].reshape(
            nodes.family.steps, len(nodes.items), -1
        )

    def get_category_sums(self, nodes: NodeSet) -> Floats:
        """Return the sum of the examinees' categories: (items, points)."""
        if nodes.family.is_linear:
            return self.category_sums[nodes.items]
        return np.tensordot(
            np.arange(1, nodes.family.steps + 1), self.get_category_counts(nodes), 1
        )


@dataclass(frozen=True)
class ExpectedCounts:
    log_likelihood: float
    populations: Floats  # by group: its examinees at each point of the product grid
    traits: list[TraitCounts]
    means: list[Floats]  # by block: (traits, examinees) of posterior means; only `by_point`

    def add_scaled(self, other: ExpectedCounts, factor: float) -> ExpectedCounts:
        """Return these counts plus `factor` times `other`. Neither may be `by_point`."""
        traits = [
            replace(
                counts,
                trials=counts.trials + factor * other_counts.trials,
                indicators=counts.indicators + factor * other_counts.indicators,
                slope_sums=counts.slope_sums + factor * other_counts.slope_sums,
            )
            for counts, other_counts in zip(self.traits, other.traits, strict=True)
        ]
        return ExpectedCounts(
            self.log_likelihood + factor * other.log_likelihood,
            self.populations + factor * other.populations,
            traits,
            means=[],
        )


class _TraitTerms(NamedTuple):
    """One part's terms of `TraitCounts`, for its own items."""

    trials: Floats
    linear_sums: Floats | None  # `category_sums` if `by_point`, and otherwise `slope_sums`
    indicators: Floats | None = None
    indicator_rows: Rows = ALL


class _PartTerms(NamedTuple):
    """The terms of `ExpectedCounts` from one block or complete form."""

    log_likelihood: float
    population: Floats
    traits: list[_TraitTerms]
    means: list[Floats]


def compute_expected_counts(
    quadrature: Quadrature, response_data: ResponseData, *, by_point: bool
) -> ExpectedCounts:
    """Compute each block in the quadrature's precision or from a table, and sum them in order.

    Without `by_point`, linear nodes get only the one sum that their gradient needs, which saves
    a matrix product.
    """
    parameters, items = quadrature.parameters, response_data.shape[0]
    traits = [
        TraitCounts(
            design,
            grid.theta,
            trials=np.zeros((items, grid.points)),
            indicators=np.zeros((len(design.indicator_items), grid.points)),
            category_sums=np.zeros((items if by_point else 0, grid.points)),
            slope_sums=np.zeros(items),
        )
        for design, grid in zip(parameters.layout.designs, quadrature.grids, strict=True)
    ]
    log_likelihood = sum_linear_constants(quadrature, response_data)
    populations = np.zeros_like(quadrature.priors)
    means: list[Floats] = []
    parts = response_data.merge_blocks(
        lambda form: can_tabulate_posterior(quadrature, form, ESTIMATION_DEGREE)
    )

    def compute_terms(part: Block | CompleteForm) -> _PartTerms:
        if isinstance(part, CompleteForm):
            return _compute_form_terms(quadrature, part, by_point=by_point)
        return _compute_block_terms(quadrature, part, by_point=by_point)

    results = (
        response_data.map_parts(compute_terms, parts)
        if quadrature.is_thread_safe
        else map(compute_terms, parts)
    )
    for part, terms in zip(parts, results, strict=True):
        log_likelihood += terms.log_likelihood
        populations[part.group] += terms.population
        means += terms.means
        for counts, trait_terms in zip(traits, terms.traits, strict=True):
            counts.trials[part.items] += trait_terms.trials
            if trait_terms.indicators is not None:
                counts.indicators[trait_terms.indicator_rows] += trait_terms.indicators
            if trait_terms.linear_sums is not None:
                linear_sums = counts.category_sums if by_point else counts.slope_sums
                linear_sums[part.items] += trait_terms.linear_sums
    for counts in traits if by_point else ():
        counts.slope_sums[:] = counts.category_sums @ counts.theta
    return ExpectedCounts(float(log_likelihood), populations, traits, means)


def _compute_block_terms(quadrature: Quadrature, block: Block, *, by_point: bool) -> _PartTerms:
    posterior = quadrature.compute_posterior(block)
    if block.weights is None:
        weights, marginals = None, posterior.marginals
        log_likelihood = float(posterior.log_likelihoods.sum())
    else:
        weights = block.weights.astype(quadrature.dtype)
        marginals = [marginal * weights for marginal in posterior.marginals]
        log_likelihood = float(posterior.log_likelihoods @ block.weights)
    population, traits = posterior.compute_population_counts(weights), []
    for trait, (marginal, likelihood) in enumerate(
        zip(marginals, posterior.likelihoods, strict=True)
    ):
        if likelihood.administered is not None:
            trials = multiply(likelihood.administered, marginal.T)
        elif len(marginals) == 1:  # every node was administered to every examinee
            trials = population
        else:
            other_trait = 1 - trait
            trials = population.sum(axis=other_trait)
        linear_sums = indicators = None
        if likelihood.indicators is not None:
            indicators = multiply(likelihood.indicators, marginal.T)
        if likelihood.categories is not None:
            by_examinee = marginal.T if by_point else quadrature.theta[trait] @ marginal
            linear_sums = multiply(likelihood.categories, by_examinee)
        traits.append(_TraitTerms(trials, linear_sums, indicators, likelihood.indicator_rows))
    means = [posterior.compute_means(quadrature.theta)] if by_point else []
    return _PartTerms(log_likelihood, population, traits, means)


def _compute_form_terms(
    quadrature: Quadrature, form: CompleteForm, *, by_point: bool
) -> _PartTerms:
    """Compute the same terms from a table, in which each knot is a weighted examinee."""
    table = TabulatedPosterior.from_form(quadrature, form, ESTIMATION_DEGREE)
    interpolator, (marginal,) = table.interpolator, table.at_knots.marginals
    knot_weights = interpolator.compute_knot_weights(form.weights)
    means = interpolator.interpolate(quadrature.grids[0].theta @ marginal)
    if by_point:
        by_knot = table.categories.sum_by_key(
            interpolator.intervals, interpolator.compute_argument_weights(form.weights)
        )
        linear_sums = (marginal @ by_knot.reshape(len(knot_weights), -1)).T
    else:
        linear_sums = table.categories.sum_by_item(
            means if form.weights is None else means * form.weights
        )
    population = marginal @ knot_weights
    return _PartTerms(
        log_likelihood=float(table.at_knots.log_likelihoods @ knot_weights),
        population=population,
        traits=[_TraitTerms(population, linear_sums)],
        means=form.split_by_block(means[None]) if by_point else [],
    )


def sum_linear_constants(quadrature: Quadrature, response_data: ResponseData) -> float:
    """Sum, over all examinees, the part of the linear nodes' log-odds that is constant in θ."""
    parameters, total = quadrature.parameters, 0.0
    for nodes, values in parameters.iter_sets():
        if nodes.family.is_linear:
            counts = response_data.count_set_categories(parameters.model.nodes[nodes.trait], nodes)[
                :, 1:
            ]
            total += float((counts * values[:, nodes.family.intercepts].cumsum(axis=1)).sum())
    return total


def compute_complete_log_likelihood(quadrature: Quadrature, counts: ExpectedCounts) -> float:
    """Compute the complete-data log-likelihood of `counts`, without `sum_linear_constants`."""
    total = np.vdot(counts.populations, quadrature.log_priors)
    for tables, trait_counts in zip(quadrature.tables, counts.traits, strict=True):
        total += np.vdot(trait_counts.trials, tables.log_lowest)
        total += np.vdot(trait_counts.indicators, tables.log_odds)
    slope_sums = [trait_counts.slope_sums for trait_counts in counts.traits]
    slopes = quadrature.parameters.slopes * [tables.slopes != 0 for tables in quadrature.tables]
    return float(total + np.vdot(slope_sums, slopes))
