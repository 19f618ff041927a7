"""How well the model fits each item."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.diagnostics.expected_outcomes import compute_expected_outcomes
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.likelihood.expectation import ExpectedCounts, compute_expected_counts
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, CORRECT, HIGHEST_RESPONSE, WRONG
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import (
    CALIBRATION_SPACING,
    SCORING_SPACING,
    build_scoring_grids,
)

# Up to here the log-likelihood is summed in double precision, on a scoring grid. Beyond, single
# precision and a calibration grid's spacing take a third of the time, and give seven digits.
_DOUBLE_PRECISION_EXAMINEES, _DOUBLE_PRECISION_RESPONSES = 10_000, 1_000_000


class SectionSize(NamedTuple):
    """Selects the grids and the precision, which must be the same in all of a section's shards."""

    examinee_count: int
    max_item_count: int  # of any one examinee


def compute_observed_curves(
    parameters: Parameters, response_data: ResponseData, section_size: SectionSize | None = None
) -> ExpectedCounts:
    """Compute each node's posterior-weighted trials and categories along its trait.

    The default `section_size` is that of `response_data`.
    """
    examinees, items = section_size or (response_data.size, response_data.max_item_count)
    is_small = (
        examinees <= _DOUBLE_PRECISION_EXAMINEES
        and examinees * items <= _DOUBLE_PRECISION_RESPONSES
    )
    grids = build_scoring_grids(
        parameters, SCORING_SPACING if is_small else CALIBRATION_SPACING, items
    )
    quadrature = Quadrature(parameters, grids, np.float64 if is_small else np.float32)
    return compute_expected_counts(quadrature, response_data, by_point=True)


def compute_posterior_means(parameters: Parameters, response_data: ResponseData) -> Floats:
    """Compute the posterior means, (traits, examinees), to about three decimals."""
    grids = build_scoring_grids(parameters, CALIBRATION_SPACING, response_data.max_item_count)
    quadrature = Quadrature(parameters, grids, np.float32)
    means = np.zeros((len(quadrature.theta), response_data.shape[1]), dtype=np.float32)
    by_block = response_data.map_parts(
        lambda block: quadrature.compute_posterior(block).compute_means(quadrature.theta),
        response_data.blocks,
    )
    for block, block_means in zip(response_data.blocks, by_block, strict=True):
        means[:, block.examinees] = block_means
    return means


def compute_mean_credit(family: Family, values: Floats, theta: Floats) -> Floats:
    """Compute the expected category as a proportion of the highest: (items, points)."""
    return np.tensordot(
        np.arange(1, family.steps + 1) / family.steps,
        family.compute_probabilities(values, theta),
        1,
    )


class NodeCurves(NamedTuple):
    """Expected counts along each trait. A trait with a shorter grid is padded with zeros."""

    theta: Floats  # (traits, points)
    trials: Floats  # (traits, items, points): those to whom the node was administered
    category_sums: Floats  # the same shape: the sum of their categories

    @classmethod
    def from_counts(cls, parameters: Parameters, counts: ExpectedCounts) -> NodeCurves:
        points = max(len(trait_counts.theta) for trait_counts in counts.traits)
        shape = (*parameters.active_mask.shape, points)
        curves = cls(np.zeros((len(counts.traits), points)), np.zeros(shape), np.zeros(shape))
        for nodes, _ in parameters.iter_sets():
            trait_counts = counts.traits[nodes.trait]
            grid = slice(len(trait_counts.theta))
            curves.theta[nodes.trait, grid] = trait_counts.theta
            curves.trials[nodes.trait, nodes.items, grid] = trait_counts.trials[nodes.items]
            curves.category_sums[nodes.trait, nodes.items, grid] = trait_counts.get_category_sums(
                nodes
            )
        return curves


def compute_rmsd(parameters: Parameters, curves: NodeCurves) -> Floats:
    """Compute the RMSD between each node's observed and fitted curves: (traits, items)."""
    rmsd = np.full(parameters.active_mask.shape, np.nan)
    for nodes, values in parameters.iter_sets():
        node_index = nodes.trait, nodes.items
        trials = curves.trials[node_index]
        observed = safe_divide(
            curves.category_sums[node_index], trials * nodes.family.steps, otherwise=0
        )
        fitted = compute_mean_credit(nodes.family, values, curves.theta[nodes.trait])
        squares = trials * (observed - fitted) ** 2
        rmsd[node_index] = np.sqrt(safe_divide(squares.sum(axis=1), trials.sum(axis=1)))
    return rmsd


@dataclass(frozen=True)
class FitSums:
    """The sufficient statistics for item fit, which are additive over shards."""

    theta: Floats  # as in `NodeCurves`, and the same in every shard
    trials: Floats
    category_sums: Floats
    response_counts: Integers  # (items, responses)
    expected: Floats  # (3, items): the blank, wrong and correct answers that the model expects
    weighted_log_likelihood: float
    size: int
    weight: float  # the sum of the examinees' weights, as they were given
    squared_weight: float

    @classmethod
    def from_responses(
        cls,
        parameters: Parameters,
        response_data: ResponseData,
        *,
        section_size: SectionSize | None = None,
        weights: Floats | None = None,
    ) -> FitSums:
        """Sum one shard. `section_size` is required if there are others."""
        examinee_weights = (
            np.ones(response_data.size) if weights is None else weights[response_data.order]
        )
        # `ResponseData` scales weights to a mean of 1, which would weight all shards equally.
        mean_weight = examinee_weights.sum() / max(response_data.size, 1)
        counts = compute_observed_curves(parameters, response_data, section_size)
        curves = NodeCurves.from_counts(parameters, counts)
        code_counts = np.pad(
            response_data.response_counts,
            ((0, 0), (0, HIGHEST_RESPONSE + 1 - response_data.response_counts.shape[1])),
        )
        return cls(
            theta=curves.theta,
            trials=curves.trials * mean_weight,
            category_sums=curves.category_sums * mean_weight,
            response_counts=code_counts,
            expected=compute_expected_outcomes(
                parameters, response_data, counts.means, _count_outcomes(parameters, code_counts)
            ),
            weighted_log_likelihood=float(counts.log_likelihood * mean_weight),
            size=response_data.size,
            weight=float(examinee_weights.sum()),
            squared_weight=float(examinee_weights @ examinee_weights),
        )

    def __add__(self, other: FitSums) -> FitSums:
        names = (field.name for field in fields(self) if field.name != "theta")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})

    @property
    def curves(self) -> NodeCurves:
        return NodeCurves(self.theta, self.trials, self.category_sums)

    @property
    def log_likelihood(self) -> float:
        """With the weights scaled to a mean of 1."""
        return float(self.weighted_log_likelihood * (self.size / (self.weight or 1)))

    def compute_effective_trials(self, parameters: Parameters) -> Integers:
        """Compute the effective sample sizes under weights (Kish 1965): (traits, items)."""
        responses = np.arange(self.response_counts.shape[1])
        trials = np.array(
            [
                self.response_counts @ node.is_administered(responses)
                for node in parameters.model.nodes
            ]
        )
        efficiency = self.weight**2 / (self.squared_weight * self.size or 1)
        return np.asarray(np.ceil(trials * efficiency), dtype=np.int64)


@dataclass(frozen=True)
class ProportionFit:
    """Observed and expected outcome proportions at the EAP scores (the paper's eq. 10).

    Columns are blank, wrong and correct, which on a rated item is its highest category. A model
    with one trait cannot tell blank from wrong: it expects NaN for both, and its χ² has one degree
    of freedom.
    """

    observed: Floats  # (items, 3)
    expected: Floats
    chi2: Floats  # (items,)
    degrees_of_freedom: int
    p_value: Floats


def _count_outcomes(parameters: Parameters, code_counts: Integers) -> Integers:
    """Count the blank, wrong and correct responses: (3, items)."""
    highest = np.full(len(code_counts), CORRECT)
    for nodes in parameters.layout.designs[-1].sets:
        highest[nodes.items] = WRONG + nodes.family.steps
    blank, correct = code_counts[:, BLANK], code_counts[np.arange(len(code_counts)), highest]
    return np.array([blank, code_counts[:, BLANK:].sum(axis=1) - blank - correct, correct])


def compute_proportion_fit(parameters: Parameters, fit: FitSums) -> ProportionFit:
    observed, expected = _count_outcomes(parameters, fit.response_counts), fit.expected
    traits, presented = len(parameters.model.nodes), observed.sum(axis=0)
    # Each row of `cells` picks the outcomes that make one cell of the χ² table.
    blank_or_wrong, correct = [1, 1, 0], [0, 0, 1]
    cells = np.eye(3) if traits == 2 else np.array([blank_or_wrong, correct])
    differences, sizes = cells @ (observed - expected), (cells @ expected).round(3)
    chi2 = np.where(
        presented > 0, safe_divide(differences**2, sizes, otherwise=0).sum(axis=0), np.nan
    )
    proportions = safe_divide(expected, presented).clip(0, 1)
    if traits == 1:
        proportions[:2] = np.nan
    return ProportionFit(
        safe_divide(observed, presented).T, proportions.T, chi2, traits, chdtrc(traits, chi2)
    )
