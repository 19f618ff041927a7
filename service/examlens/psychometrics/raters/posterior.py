"""Posteriors of proficiency and script quality, given both the ratings and the other responses.

A rating is linear in quality, so a script's log-likelihood is a·q·Σ categories plus the sum of
log P(category 0) over its cells. One sparse product gives that sum for a whole block.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from examlens.psychometrics.data.arrays import Bools, Floats, Integers, Precision
from examlens.psychometrics.families.family import compute_log_lowest
from examlens.psychometrics.likelihood.blocks import Block
from examlens.psychometrics.likelihood.posterior import (
    MIN_LOG,
    Posterior,
    Quadrature,
    exponentiate_columns,
)
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid
from examlens.psychometrics.raters.model import (
    PROFICIENCY,
    RaterEffects,
    RatingLoad,
    iter_cell_batches,
)
from examlens.psychometrics.raters.ratings import Ratings


@dataclass(frozen=True)
class RatingBlock:
    """The ratings of one block's examinees."""

    rows: Integers  # indices into the section's ratings
    ratings: Ratings  # `examinees` are indices into the block
    examinee_count: int
    cells: Integers  # the section's cells that occur in the block
    rating_cells: Integers  # (ratings,): indices into `cells`

    @classmethod
    def from_examinees(cls, ratings: Ratings, examinee_indices: Integers) -> RatingBlock:
        rows, positions = ratings.find_rows(examinee_indices)
        cells, rating_cells = np.unique(ratings.cells.rating_cells[rows], return_inverse=True)
        block_ratings = replace(ratings.select(rows), examinees=positions)
        return cls(rows, block_ratings, len(examinee_indices), cells, rating_cells.astype(np.int32))

    def build_script_matrix(self, values: Floats) -> sparse.csr_array:
        """(scripts, cells), from one value per rating."""
        offsets = np.append(self.ratings.script_starts, len(self.rows))
        shape = len(offsets) - 1, len(self.cells)
        return sparse.csr_array((values, self.rating_cells, offsets), shape=shape)

    @cached_property
    def script_counts(self) -> sparse.csr_array:
        """(scripts, cells): the number of ratings."""
        return self.build_script_matrix(np.ones(len(self.rows), dtype=np.float32))

    @cached_property
    def membership(self) -> sparse.csr_array:
        """(examinees, scripts): 1 for each of an examinee's scripts."""
        examinees = self.ratings.script_examinees
        entries = np.ones(len(examinees), np.float32), (examinees, np.arange(len(examinees)))
        return sparse.csr_array(entries, shape=(self.examinee_count, len(examinees)))

    @cached_property
    def examinee_counts(self) -> sparse.csr_array:
        """(examinees, cells): the number of ratings."""
        return sparse.csr_array(self.membership @ self.script_counts)

    @cached_property
    def category_sums(self) -> Floats:
        """(scripts,)."""
        return self.ratings.sum_by_script(self.ratings.values)


class RatedData:
    """A section's responses and ratings.

    `response_data` has one response for each script, which assigns its examinee to a block and
    gives starting values. The likelihood uses the script's `ratings` instead of that response.
    """

    def __init__(
        self, response_data: ResponseData, ratings: Ratings, parameters: Parameters
    ) -> None:
        """The ratings of items without an active node in `parameters` are dropped."""
        self.response_data = response_data
        self.ratings = ratings.select(parameters.active_mask[PROFICIENCY][ratings.items])
        self.rated_mask: Bools = np.zeros_like(parameters.active_mask)  # (traits, items)
        self.rated_mask[PROFICIENCY, self.ratings.items] = True
        self._blocks = {
            id(block): RatingBlock.from_examinees(self.ratings, block.examinees)
            for block in response_data.blocks
        }

    def get_block(self, block: Block) -> RatingBlock:
        return self._blocks[id(block)]

    @cached_property
    def load(self) -> RatingLoad:
        return RatingLoad.from_ratings(self.ratings)

    @cached_property
    def weights(self) -> Floats:
        """(ratings,): the weight of each rating's examinee."""
        weights = self.response_data.weights
        return np.ones(len(self.ratings)) if weights is None else weights[self.ratings.examinees]

    @cached_property
    def category_counts(self) -> Floats:
        """(items, categories): the weighted number of ratings."""
        ratings, item_count = self.ratings, self.rated_mask.shape[1]
        width = int(ratings.values.max(initial=0)) + 1
        counts = np.bincount(
            ratings.items * width + ratings.values, self.weights, item_count * width
        )
        return counts.reshape(item_count, width).astype(float)

    @cached_property
    def rater_sums(self) -> Floats:
        """(raters,): the weighted sum of the categories."""
        return self.ratings.sum_by_rater(self.weights * self.ratings.values)

    def count_steps_reached(self, items: Integers, step_count: int) -> Floats:
        """(items, steps): the weighted number of ratings in each category from 1, or above it."""
        counts = self.category_counts[items, 1:]
        return np.asarray(counts @ np.tri(counts.shape[1], step_count))

    def compute_log_constant(self, parameters: Parameters, effects: RaterEffects) -> float:
        """Return the part of the ratings' log-likelihood that does not depend on quality."""
        constant = -float(self.rater_sums @ effects.severities)
        for nodes, values in parameters.iter_sets(PROFICIENCY):
            reached = self.count_steps_reached(nodes.items, nodes.family.steps)
            constant += float((reached * values[:, nodes.family.intercepts]).sum())
        return constant


@dataclass(frozen=True)
class QualityPosterior:
    """A block's posteriors of quality. If τ is 0, an examinee's scripts share one row."""

    marginals: Floats  # (rows, points)
    script_rows: Integers  # (scripts,)
    row_examinees: Integers  # (rows,)
    cell_counts: sparse.csr_array  # (rows, cells)
    sd_gradients: Floats  # (scripts,): the derivative of the log-likelihood by log τ


class FacetQuadrature(Quadrature):
    """Its own `parameters` are the nodes without raters. The others contribute by their ratings."""

    is_tabulable = False

    def __init__(
        self,
        parameters: Parameters,
        effects: RaterEffects,
        data: RatedData,
        grids: list[Grid],
        dtype: Precision,
    ) -> None:
        """`grids` come from `RatingLoad.refine_grids`, so the last one is that of quality."""
        trait_grids = grids[: len(parameters.model.nodes)]
        super().__init__(parameters.select_nodes(~data.rated_mask), trait_grids, dtype)
        self.data, self.script_sd = data, effects.script_sd
        self.quality: Floats = grids[-1].theta.astype(dtype)
        cells = data.ratings.cells
        self.cell_batches = list(
            iter_cell_batches(parameters, cells.items, effects.get_severities(cells.raters))
        )
        self._slopes = parameters.slopes[PROFICIENCY]
        self._log_lowest = np.empty((len(cells), len(self.quality)), dtype)
        for batch in self.cell_batches:
            log_odds = batch.nodes.family.compute_log_odds(batch.values, self.quality)
            self._log_lowest[batch.rows] = compute_log_lowest(log_odds)
        if self.script_sd:
            self._kernel, self._kernel_gradient = self._build_kernel(trait_grids[-1], grids[-1])

    def _build_kernel(self, proficiency: Grid, quality: Grid) -> tuple[Floats, Floats]:
        """(proficiency points, quality points): P(q | θ), and its derivative by log τ."""
        squares = ((quality.theta - proficiency.theta[:, None]) / self.script_sd) ** 2
        kernel = np.exp(np.maximum(-squares / 2, MIN_LOG[self.dtype]))
        kernel /= kernel.sum(axis=1, keepdims=True)
        gradient = kernel * (squares - (kernel * squares).sum(axis=1, keepdims=True))
        return kernel.astype(self.dtype), gradient.astype(self.dtype)

    def compute_posterior(self, block: Block, log_factor: Floats | None = None) -> Posterior:
        return self.compute_joint_posterior(block)[0]

    def compute_joint_posterior(self, block: Block) -> tuple[Posterior, QualityPosterior]:
        rated = self.data.get_block(block)
        script_examinees = rated.ratings.script_examinees
        weighted_sums = self._slopes[rated.ratings.script_items] * rated.category_sums
        if not self.script_sd:
            counts = rated.examinee_counts
            logs = self._compute_log_likelihoods(rated, counts, rated.membership @ weighted_sums)
            posterior = super().compute_posterior(block, logs.T)
            return posterior, QualityPosterior(
                marginals=posterior.marginals[PROFICIENCY].T,
                script_rows=script_examinees,
                row_examinees=np.arange(rated.examinee_count),
                cell_counts=counts,
                sd_gradients=np.zeros(len(script_examinees)),
            )
        likelihoods = self._compute_log_likelihoods(rated, rated.script_counts, weighted_sums)
        log_scales = exponentiate_columns(likelihoods.T)
        given_proficiency = likelihoods @ self._kernel.T
        posterior = super().compute_posterior(
            block, (rated.membership @ np.log(given_proficiency)).T
        )
        # The posterior of θ without the script's own ratings, up to the script's likelihood.
        cavity = posterior.marginals[PROFICIENCY].T[script_examinees] / given_proficiency
        log_likelihoods = posterior.log_likelihoods + rated.membership @ log_scales
        return replace(posterior, log_likelihoods=log_likelihoods), QualityPosterior(
            marginals=likelihoods * (cavity @ self._kernel),
            script_rows=np.arange(len(script_examinees)),
            row_examinees=script_examinees,
            cell_counts=rated.script_counts,
            sd_gradients=np.einsum("sq,sq->s", likelihoods, cavity @ self._kernel_gradient),
        )

    def _compute_log_likelihoods(
        self, rated: RatingBlock, cell_counts: sparse.csr_array, weighted_sums: Floats
    ) -> Floats:
        """(rows of `cell_counts`, quality points), up to a constant."""
        logs: Floats = cell_counts @ self._log_lowest[rated.cells]
        logs += np.outer(weighted_sums.astype(self.dtype), self.quality)
        return logs
