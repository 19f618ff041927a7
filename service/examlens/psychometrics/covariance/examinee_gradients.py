"""Each examinee's gradient: by Fisher's identity, the posterior mean of the complete-data one."""

from typing import NamedTuple

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.blocks import Block, DenseBlock, SparseBlock
from examlens.psychometrics.likelihood.posterior import Posterior, Quadrature
from examlens.psychometrics.models.quadrature import (
    build_calibration_grids,
    compute_population_gradients,
)
from examlens.psychometrics.models.trait_tables import Rows

_BATCH_SIZE = 4096
MIN_FACTORED_POINTS = 64  # with fewer grid points, a table's rank is not much lower
_MIN_RELATIVE_SINGULAR_VALUE = 1e-5


class AnswerGradients(NamedTuple):
    """An entry for each answer to the nodes of one set."""

    node: Integers  # its index in the set
    examinee: Integers  # their index in the block
    gradient: Floats  # (answers, size)


def _factor_table(table: Floats) -> tuple[Floats, Floats | None]:
    """Return coefficients and a basis, (rank, points), whose product is `table`, or else `table`
    and None. A long test needs a fine grid, but its curves are as smooth as those of a short one.
    """
    if table.shape[-1] < MIN_FACTORED_POINTS:
        return table, None
    curves = table.reshape(-1, table.shape[-1]).astype(float)
    curves /= np.maximum(np.linalg.norm(curves, axis=1, keepdims=True), 1e-30)
    eigenvalues, vectors = np.linalg.eigh(curves.T @ curves)
    is_significant = eigenvalues > _MIN_RELATIVE_SINGULAR_VALUE**2 * eigenvalues[-1]
    if 2 * is_significant.sum() > len(eigenvalues):
        return table, None
    basis = vectors[:, is_significant].T.astype(np.float32, order="C")
    return table @ basis.T, basis


def _to_float32(mask: Bools) -> Floats:
    """Cast explicitly, which is several times faster than an operation on mixed types."""
    return mask.view(np.uint8).astype(np.float32)


class ExamineeGradients:
    def __init__(self, calibration: Calibration, max_item_count: int) -> None:
        """Tabulate the derivatives, for up to `max_item_count` items per examinee."""
        self.parameters = parameters = calibration.parameters
        grids = build_calibration_grids(parameters, max_item_count)
        self.quadrature = Quadrature(parameters, grids, np.float32)
        estimated = parameters.get_population_view(calibration.constraints.free.astype(float))
        self._free = [np.flatnonzero(free_mask) for free_mask in estimated]
        self._by_population = [
            compute_population_gradients(population, grids, prior)[free]
            for population, prior, free in zip(
                parameters.populations, self.quadrature.priors, self._free, strict=True
            )
        ]
        # By set, (1 + steps, size, items, points): the derivatives of log P(category 0), and of
        # each further category's log-odds.
        self._tables = []
        for nodes, values in parameters.iter_sets():
            theta = grids[nodes.trait].theta
            odds_derivatives = nodes.family.compute_derivatives(values, theta)
            # Very small probabilities would become slow denormals.
            probabilities = np.maximum(nodes.family.compute_probabilities(values, theta), 1e-12)
            lowest_derivatives = -(odds_derivatives * probabilities[:, :, None]).sum(
                axis=0, keepdims=True
            )
            table = np.concatenate([lowest_derivatives, odds_derivatives])
            self._tables.append(table.swapaxes(1, 2).astype(np.float32, order="C"))
        self._factored_tables = [_factor_table(table) for table in self._tables]

    def compute_for_block(self, block: DenseBlock) -> tuple[Integers, Floats]:
        """Compute the parameter indices that `block` affects, and (indices, examinees)."""
        posterior = self.quadrature.compute_posterior(block)
        indices, gradients = [], []
        for set_index, nodes in enumerate(self.parameters.layout.sets):
            members, by_node = self.compute_for_node_set(block, posterior, set_index)
            indices.append(nodes.parameter_indices[members].T.ravel())
            gradients.append(by_node.reshape(-1, len(block.examinees)))
        population_indices, by_population = self.compute_for_population(block, posterior)
        return np.concatenate([*indices, population_indices]), np.vstack(
            [*gradients, by_population]
        )

    def compute_for_node_set(
        self, block: DenseBlock, posterior: Posterior, set_index: int
    ) -> tuple[Rows, Floats]:
        """Compute which of a set's nodes `block` has, and (size, nodes, examinees)."""
        nodes = self.parameters.layout.sets[set_index]
        node = self.parameters.model.nodes[nodes.trait]
        rows, members = block.select_rows(nodes)
        coefficients, basis = self._factored_tables[set_index]
        table = coefficients[:, :, members]
        responses = block.codes[rows]
        categories = node.to_categories(responses)
        marginal = posterior.marginals[nodes.trait].astype(np.float32, copy=False)
        projected = marginal if basis is None else basis @ marginal
        gradients = table[0] @ projected
        if not (block.is_complete and node.is_always_administered):
            gradients *= _to_float32(node.is_administered(responses))
        steps = nodes.family.steps
        if nodes.family.is_linear:
            # The log-odds of category k are k·a·θ plus the first k intercepts.
            for step in range(1, steps + 1):
                gradients[step] += _to_float32(categories >= step)
            slope_terms = categories.astype(np.float32)
            slope_terms *= self.quadrature.theta[nodes.trait] @ marginal
            gradients[SLOPE] += slope_terms
        else:
            for step in range(1, steps + 1):
                step_terms = table[step] @ projected
                step_terms *= _to_float32(categories == step)
                gradients += step_terms
        return members, gradients

    def compute_for_population(self, block: Block, posterior: Posterior) -> tuple[Integers, Floats]:
        """Compute the free parameter indices of the block's group, and (indices, examinees)."""
        group = block.group
        means = [
            posterior.compute_expectation(derivative) for derivative in self._by_population[group]
        ]
        first = self.parameters.layout.size + group * len(self.parameters.population.to_vector())
        indices = first + self._free[group]
        return indices, np.array(means, np.float32).reshape(len(indices), len(block.examinees))

    def compute_for_answers(
        self, block: SparseBlock, posterior: Posterior, set_index: int
    ) -> AnswerGradients:
        nodes = self.parameters.layout.sets[set_index]
        node = self.parameters.model.nodes[nodes.trait]
        rows, node_indices = block.select_rows(nodes)
        responses = block.responses[rows, 0]
        administered = node.is_administered(responses)
        members = np.arange(len(nodes.items))[node_indices][administered]
        examinees = block.row_examinees[rows][administered]
        categories = node.to_categories(responses[administered])
        lowest_derivatives, odds_derivatives = np.split(self._tables[set_index], [1])
        by_category = (
            np.concatenate([lowest_derivatives, lowest_derivatives + odds_derivatives])
            .swapaxes(1, 2)
            .copy()
        )
        marginals = posterior.marginals[nodes.trait].T.copy()
        gradients = np.empty((len(members), nodes.family.size))
        for start in range(0, len(members), _BATCH_SIZE):
            part = slice(start, start + _BATCH_SIZE)
            gradients[part] = np.einsum(
                "apq,aq->ap",
                by_category[categories[part], members[part]],
                marginals[examinees[part]],
            )
        return AnswerGradients(members, examinees, gradients)
