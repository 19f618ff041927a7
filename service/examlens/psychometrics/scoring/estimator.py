"""The interface and result type of the proficiency estimators."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats, select_rows
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters

# Far finer than any standard error, and coarse enough that equal evidence ties exactly.
DECIMALS = 6


@dataclass(frozen=True)
class TraitScores:
    """NaN for an examinee who was presented nothing, and for a trait that no node measures."""

    mean: Floats  # (traits, examinees)
    sd: Floats  # (traits, examinees)
    above: Floats  # (cuts, examinees): the probability that proficiency is above each cut

    @classmethod
    def from_blocks(
        cls,
        summaries: Sequence[Floats],
        response_data: ResponseData,
        parameters: Parameters,
        cuts: int,
    ) -> TraitScores:
        """Assemble each block's rows: each trait's score, then its error, then the cuts."""
        measured, traits = parameters.measured, len(parameters.measured)
        rows = np.full((2 * traits + cuts, response_data.shape[1]), np.nan)
        if summaries:
            in_block_order = np.hstack([block.round(DECIMALS) for block in summaries])
            for row, values in zip(rows, in_block_order, strict=True):  # quicker than all at once
                row[response_data.order] = values
        rows[~np.concatenate([measured, measured, measured[-1].repeat(cuts)])] = np.nan
        return cls(rows[:traits], rows[traits : 2 * traits], rows[2 * traits :])


class Estimator(ABC):
    parameters: Parameters  # from which its scores are computed
    is_posterior = True  # whether a score's error is its posterior SD

    @abstractmethod
    def compute_scores(
        self, response_data: ResponseData, raw_scores: Floats, cuts: Sequence[float]
    ) -> TraitScores:
        """Score `response_data`. `raw_scores` are the examinees' points on its items."""

    def compute_reliability(self, scores: TraitScores) -> Floats:
        """Compute, for each trait, the proportion of its variance that `scores` recover."""
        scored = ~np.isnan(scores.mean)
        reliabilities = np.full(len(scores.mean), np.nan)
        for trait in np.flatnonzero(scored.any(axis=1)):
            means, sds = select_rows([scores.mean[trait], scores.sd[trait]], scored[trait])
            score_variance, error = means.var(), sds @ sds / len(sds)
            is_shrunk = self.is_posterior or trait < len(reliabilities) - 1
            # A posterior mean has less variance than the trait, and an unbiased score more.
            reliabilities[trait] = (
                score_variance / (score_variance + error + 1e-300)
                if is_shrunk
                else max(1 - error / (score_variance + 1e-300), 0)
            )
        return reliabilities


class PerTraitEstimator(Estimator):
    """Propensity from one estimator, and proficiency from another."""

    def __init__(self, parameters: Parameters, parts: Sequence[Estimator]) -> None:
        self.parameters, self._parts, self.is_posterior = parameters, parts, parts[-1].is_posterior

    def compute_scores(
        self, response_data: ResponseData, raw_scores: Floats, cuts: Sequence[float]
    ) -> TraitScores:
        *others, last = self._parts
        parts = [
            *(estimator.compute_scores(response_data, raw_scores, ()) for estimator in others),
            last.compute_scores(response_data, raw_scores, cuts),
        ]
        return TraitScores(
            np.vstack([part.mean for part in parts]),
            np.vstack([part.sd for part in parts]),
            parts[-1].above,
        )


def drop_negative_slopes(parameters: Parameters) -> Parameters:
    """Drop proficiency nodes with a slope ≤ 0, so that a better answer multiplies the likelihood
    by an increasing function, and cannot lower an EAP or WLE estimate."""
    keep_mask = np.ones_like(parameters.active_mask)
    keep_mask[-1] = parameters.slopes[-1] > 0
    return parameters.select_nodes(keep_mask)
