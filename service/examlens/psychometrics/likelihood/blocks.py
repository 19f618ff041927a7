"""A cache-sized batch of one group's examinees: dense for a common form, and sparse otherwise.

A *node* is the part of an item that one trait explains, such as right against wrong. It is
*administered* if the response is among those that it distinguishes. A node is *linear* if its
log-odds are linear in the trait, so that only the category of a response is needed. Any other node
needs an *indicator* for each of its categories above 0: a row that is 1 for those who gave it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix, SparseCodeMatrix
from examlens.psychometrics.models.definitions import HIGHEST_RESPONSE
from examlens.psychometrics.models.layout import NodeSet, TraitDesign
from examlens.psychometrics.models.trait_tables import ALL, Rows, TraitTables

Matrix = Floats | sparse.csc_array


def multiply(matrix: Matrix, other: Floats) -> Floats:
    """Compute `matrix @ other`. That operator would hold the GIL if the result is small."""
    product: Floats = matrix.dot(other)
    return product


@dataclass(frozen=True)
class BlockLikelihood:
    """A block's likelihood on one trait. Each matrix has a column for each examinee."""

    administered: Matrix | None  # by item: 1 or 0; None if every node was administered to all
    categories: Matrix | None  # by item; None if no node is linear
    indicators: Matrix | None  # by indicator; None if every node is linear
    indicator_rows: Rows  # which of the trait's indicators those are
    log_likelihood: Floats  # (points, examinees), up to a constant; with the prior if one trait


@dataclass(frozen=True)
class Block(ABC):
    examinees: Integers  # indices in the section
    group: int
    weights: Floats | None

    @property
    @abstractmethod
    def items(self) -> Rows:
        """The section's item for each row of its `BlockLikelihood`."""

    @property
    @abstractmethod
    def responses(self) -> Integers:
        """A matrix whose every row holds responses to one item."""

    @property
    @abstractmethod
    def row_items(self) -> Integers:
        """The item of each row of `responses`."""

    def select_rows(self, nodes: NodeSet) -> tuple[Rows, Rows]:
        """Return the rows of `responses` that belong to `nodes`, and their indices in that set."""
        items = self.row_items
        if np.array_equal(items, nodes.items):
            return ALL, ALL
        index = np.full(max(items.max(initial=0), nodes.items[-1]) + 1, -1)
        index[nodes.items] = np.arange(len(nodes.items))
        rows = np.flatnonzero(index[items] >= 0)
        return rows, index[items[rows]]

    @abstractmethod
    def broadcast(self, by_examinee: Floats, rows: Rows) -> Floats:
        """Reshape `by_examinee` to broadcast against these `rows` of `responses`."""

    @abstractmethod
    def sum_by_examinee(self, by_response: Floats, rows: Rows) -> Floats: ...

    def sum_products(self, first: Floats, second: Floats | Integers, rows: Rows) -> Floats:
        """Sum by examinee the product of two arrays of shape (steps, rows, columns)."""
        return self.sum_by_examinee((first * second).sum(axis=0), rows)

    @abstractmethod
    def compute_likelihood(self, tables: TraitTables) -> BlockLikelihood: ...

    @abstractmethod
    def as_dense(self) -> DenseBlock: ...

    @abstractmethod
    def as_sparse(self) -> SparseBlock: ...


@dataclass(frozen=True)
class DenseBlock(Block):
    item_indices: Rows  # of its items in the section
    codes: Integers  # (block items, examinees)
    is_complete: bool  # whether everyone in it was presented all of its items
    item_count: int  # of the section

    @classmethod
    def from_codes(
        cls, codes: Integers, examinees: Integers, group: int, weights: Floats | None
    ) -> DenseBlock:
        """Build a block of the items that have a nonzero code for any of `examinees`."""
        items, item_count, complete = ALL, len(codes), bool(codes.min())
        if not complete and not (presented := codes.any(axis=1)).all():
            items, codes = np.flatnonzero(presented), codes[presented]
            complete = bool(codes.all())
        return cls(
            examinees=examinees,
            group=group,
            weights=weights,
            item_indices=items,
            codes=codes,
            is_complete=complete,
            item_count=item_count,
        )

    @property
    def items(self) -> Rows:
        return self.item_indices

    @property
    def responses(self) -> Integers:
        return self.codes

    @property
    def row_items(self) -> Integers:
        return np.arange(self.item_count)[self.item_indices]

    def broadcast(self, by_examinee: Floats, rows: Rows) -> Floats:
        return by_examinee

    def sum_by_examinee(self, by_response: Floats, rows: Rows) -> Floats:
        sums: Floats = by_response.sum(axis=0)
        return sums

    def sum_products(self, first: Floats, second: Floats | Integers, rows: Rows) -> Floats:
        sums: Floats = np.einsum("sin,sin->n", first, second)  # without storing the products
        return sums

    def compute_likelihood(self, tables: TraitTables) -> BlockLikelihood:
        """Compute the log-likelihood as `TraitTables.stack_features` times each examinee's
        features: their indicators, their administered nodes, their Σ a·x, and a 1."""
        design, node = tables.design, tables.design.node
        uniform = self.is_complete and node.is_always_administered
        rows, indicated = self._select_indicators(design)
        table = tables.stack_features(self.item_indices, rows, self.group, uniform=uniform)
        features = np.empty((table.shape[1], len(self.examinees)), dtype=tables.dtype)
        # Views of the features' rows, in the order of the table's columns.
        indicators, administered = features[: len(indicated)], features[len(indicated) : -2]
        weighted_score, constant = features[-2:]
        indicators[:], weighted_score[:], constant[:] = indicated, 0, 1
        if not uniform:
            administered[:] = node.is_administered(self.codes).view(np.uint8)
        categories = None
        if design.has_linear:
            category_codes = (
                node.is_success(self.codes) if design.is_binary else node.to_categories(self.codes)
            )
            categories = category_codes.view(np.uint8).astype(tables.dtype)
            weighted_score[:] = tables.slopes[self.item_indices] @ categories
        return BlockLikelihood(
            administered=None if uniform else administered,
            categories=categories,
            indicators=indicators if len(indicated) else None,
            indicator_rows=rows,
            log_likelihood=table @ features,
        )

    def _select_indicators(self, design: TraitDesign) -> tuple[Rows, Integers]:
        """Return the rows and values of the trait's indicators for this block's items."""
        if design.has_one_indicator_per_item:
            return self.item_indices, design.node.is_success(self.codes).view(np.uint8)
        if not len(design.indicator_items):
            return ALL, self.codes[:0]
        if isinstance(self.item_indices, slice):
            indicator_rows, code_rows = ALL, design.indicator_items
        else:
            indicator_rows = np.flatnonzero(np.isin(design.indicator_items, self.item_indices))
            code_rows = np.searchsorted(self.item_indices, design.indicator_items[indicator_rows])
        indicated = self.codes[code_rows] == design.indicator_responses[indicator_rows, None]
        return indicator_rows, indicated.view(np.uint8)

    def as_dense(self) -> DenseBlock:
        return self

    def as_sparse(self) -> SparseBlock:
        local_matrix = DenseCodeMatrix(self.codes).to_sparse()
        parts = local_matrix.data, self.row_items[local_matrix.indices], local_matrix.indptr
        cells = SparseCodeMatrix(
            sparse.csc_array(parts, shape=(self.item_count, local_matrix.shape[1]))
        )
        return SparseBlock(self.examinees, self.group, self.weights, cells)


@dataclass(frozen=True)
class SparseBlock(Block):
    """A block in which `responses` has one row per response."""

    cells: CodeMatrix

    @property
    def items(self) -> Rows:
        return ALL

    @cached_property
    def _matrix(self) -> sparse.csc_array:
        return self.cells.to_sparse()

    @property
    def row_examinees(self) -> Integers:
        return SparseCodeMatrix(self._matrix).examinee_indices

    @property
    def responses(self) -> Integers:
        return self._matrix.data[:, None]

    @property
    def row_items(self) -> Integers:
        return self._matrix.indices

    def broadcast(self, by_examinee: Floats, rows: Rows) -> Floats:
        return by_examinee[self.row_examinees[rows], None]

    def sum_by_examinee(self, by_response: Floats, rows: Rows) -> Floats:
        return np.bincount(self.row_examinees[rows], by_response[:, 0], len(self.examinees)).astype(
            float
        )

    def compute_likelihood(self, tables: TraitTables) -> BlockLikelihood:
        design, matrix, dtype = tables.design, self._matrix, tables.dtype

        def build_matrix(data: Integers, rows: Integers, height: int) -> sparse.csc_array:
            parts = data.astype(dtype), rows, matrix.indptr
            return sparse.csc_array(parts, shape=(height, matrix.shape[1]))

        administered = build_matrix(
            design.node.is_administered(matrix.data).view(np.uint8), matrix.indices, matrix.shape[0]
        )
        total = administered.T @ tables.log_lowest.astype(dtype) + tables.log_priors[
            self.group
        ].astype(dtype)
        categories = indicators = None
        if design.has_linear:
            categories = build_matrix(
                design.node.to_categories(matrix.data), matrix.indices, matrix.shape[0]
            )
            total += np.outer(categories.T @ tables.slopes, tables.theta.astype(dtype))
        if count := len(design.indicator_items):
            indicator_index = np.full((matrix.shape[0], HIGHEST_RESPONSE + 1), -1, dtype=np.int32)
            indicator_index[design.indicator_items, design.indicator_responses] = np.arange(count)
            rows = indicator_index[matrix.indices, matrix.data]
            indicators = build_matrix((rows >= 0).view(np.uint8), np.maximum(rows, 0), count)
            total += indicators.T @ tables.log_odds.astype(dtype)
        return BlockLikelihood(
            administered, categories, indicators, ALL, np.ascontiguousarray(total.T)
        )

    def as_dense(self) -> DenseBlock:
        return DenseBlock.from_codes(
            self.cells.to_dense(), self.examinees, self.group, self.weights
        )

    def as_sparse(self) -> SparseBlock:
        return self
