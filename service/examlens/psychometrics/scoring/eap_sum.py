"""The posterior mean given the raw score alone (Thissen and others, 1995)."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, WRONG
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid, compute_log_weights
from examlens.psychometrics.models.raw_scores import compute_score_probabilities
from examlens.psychometrics.models.response_curves import (
    compute_probabilities_along_trait,
    integrate_other_trait,
)
from examlens.psychometrics.scoring.eap import summarize_posterior
from examlens.psychometrics.scoring.estimator import Estimator, TraitScores


class EapSum(Estimator):
    """Proficiency alone. Under a penalty the raw score depends on propensity too, which is
    integrated out."""

    def __init__(
        self,
        parameters: Parameters,
        grid: Grid,
        points: Floats,
        probabilities: Floats | None = None,
    ) -> None:
        """`points` is what each response earns: (items, responses). `probabilities` replaces the
        response probabilities from `compute_probabilities_along_trait` on `grid`."""
        self.parameters = parameters.select_trait(-1)
        self._grid = grid
        self._prior = np.exp(compute_log_weights(self.parameters.population, [grid]))
        if probabilities is None:
            parameters = reduce_to_scored_traits(parameters, points)
            probabilities = compute_probabilities_along_trait(
                parameters, len(parameters.model.nodes) - 1, grid.theta
            )
        self._probabilities = probabilities
        self._points = points[:, : len(self._probabilities)]
        self._posteriors = lru_cache(256)(self._find_posteriors)

    def compute_scores(
        self, response_data: ResponseData, raw_scores: Floats, cuts: Sequence[float]
    ) -> TraitScores:
        summaries = [
            np.empty((2 + len(cuts), len(block.examinees))) for block in response_data.blocks
        ]
        for block, rows in zip(response_data.blocks, summaries, strict=True):
            for items, members in _iter_forms(block):
                scores, table = self.build_table(items, cuts)
                member_scores = raw_scores[block.examinees[members]]
                rows[:, members] = [np.interp(member_scores, scores, row) for row in table]
        return TraitScores.from_blocks(summaries, response_data, self.parameters, len(cuts))

    def build_table(self, items: tuple[int, ...], cuts: Sequence[float]) -> tuple[Floats, Floats]:
        """Build a form's raw scores, and rows of their means, SDs and P(θ > cut)."""
        scores, posteriors, _ = self._posteriors(items)
        table = summarize_posterior([posteriors], [self._grid], cuts)
        table[0] = np.maximum.accumulate(table[0])  # non-decreasing in the raw score
        return scores, table

    def _find_posteriors(self, items: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
        """Compute a form's raw scores, their posteriors (points, scores) and probabilities."""
        scores, probabilities = compute_score_probabilities(
            self._probabilities[:, items], self._points[list(items)]
        )
        joint = integrate_other_trait(probabilities) * self._prior
        marginals = joint.sum(axis=1)
        possible_indices = np.flatnonzero(marginals > 0)
        return (
            scores[possible_indices],
            joint[possible_indices].T / marginals[possible_indices],
            marginals[possible_indices],
        )


def reduce_to_scored_traits(parameters: Parameters, points: Floats) -> Parameters:
    """Drop propensity from `parameters`, if the raw score under `points` is independent of it."""
    blanks_score_as_wrong = np.array_equal(points[:, BLANK], points[:, WRONG])
    if blanks_score_as_wrong and parameters.model.nodes[-1].is_always_administered:
        return parameters.select_trait(-1)
    return parameters


def _iter_forms(block: Block) -> Iterator[tuple[tuple[int, ...], Integers]]:
    """Yield each set of presented items in `block`, with the indices of its examinees."""
    dense = block.as_dense()
    if dense.is_complete:
        yield tuple(dense.row_items.tolist()), np.arange(len(block.examinees))
        return
    members: dict[tuple[int, ...], list[int]] = {}
    for examinee, responses in enumerate(dense.codes.T):
        members.setdefault(tuple(dense.row_items[responses != 0].tolist()), []).append(examinee)
    yield from ((items, np.array(examinee_indices)) for items, examinee_indices in members.items())
