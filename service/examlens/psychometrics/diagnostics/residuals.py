"""Yen's (1984) Q3: the correlation of two items' residuals, once ability is accounted for."""

from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse

from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.data.threads import map_in_threads
from examlens.psychometrics.diagnostics.expected_outcomes import (
    compute_top_probabilities,
    iter_family_rows,
)
from examlens.psychometrics.likelihood.blocks import Block, DenseBlock, SparseBlock
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, NOT_PRESENTED
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.trait_tables import ALL

Matrix = Floats | sparse.csr_array

MIN_EXAMINEES = 20  # who answered both items of a pair
# The sample aims at so many answers in all, and on each item. With 2,000, Q3's error is 0.02.
_SAMPLE_ANSWERS, _SAMPLE_ANSWERS_PER_ITEM, _MAX_SAMPLE_SIZE = 400_000, 2_000, 20_000
_MIN_VARIANCE = 1e-5  # below it, a variance may be rounding error in single precision


def sample_indices(response_data: ResponseData) -> Integers:
    """Sample evenly spaced indices into `response_data.order`, independently of row order."""
    indices = np.arange(response_data.size)
    if response_data.weights is not None:
        indices = indices[response_data.weights[response_data.order] > 0]
    answers = max(_SAMPLE_ANSWERS, _SAMPLE_ANSWERS_PER_ITEM * response_data.shape[0])
    target_size = int(
        answers * response_data.size / max(int(response_data.presented_counts.sum()), 1)
    )
    size = min(target_size, _MAX_SAMPLE_SIZE, len(indices))
    return indices[np.arange(size) * len(indices) // max(size, 1)]


@dataclass(frozen=True)
class Residuals:
    """Each answer's category less the expected one. The matrices are (items, examinees)."""

    values: Matrix  # 0 where there is no answer
    answered: Matrix  # 1 or 0
    weights: Floats | None

    @classmethod
    def from_responses(
        cls,
        parameters: Parameters,
        responses: CodeMatrix,
        traits: Floats,
        weights: Floats | None,
        ever_blank: Bools,
    ) -> Residuals:
        """Compute the residuals. `traits` is (traits, examinees), and `ever_blank` is (items,).

        Under a model with a propensity, `responses` must hold no blanks: what is expected is then
        the category given that the item was answered.
        """
        block = _build_single_block(responses)
        node = parameters.model.nodes[-1]
        traits = traits.astype(np.float32)
        expected = np.zeros(block.responses.shape, dtype=np.float32)
        for family, rows, node_values, theta in iter_family_rows(parameters, -1, block, traits[-1]):
            for category, probability in enumerate(
                family.compute_probabilities(node_values, theta), start=1
            ):
                expected[rows] += category * probability
        if len(traits) == 2 and node.lowest == BLANK:
            # P(wrong rather than blank), given that the examinee does not know the answer.
            attempt_probability = compute_top_probabilities(
                parameters, 0, block, traits[0], 1.0 - ever_blank
            )
            expected /= np.maximum(expected + (1 - expected) * attempt_probability, 1e-12)
        counted = (block.responses != NOT_PRESENTED) & parameters.active_mask[
            -1, block.row_items, None
        ]
        answered = counted.astype(np.float32)
        values = (node.to_categories(block.responses) - expected) * answered
        weights = None if weights is None else (weights / weights.mean()).astype(np.float32)
        return cls(_as_matrix(values, responses), _as_matrix(answered, responses), weights)

    def compute_correlations(self) -> PairCorrelations:
        """Compute Pearson correlations among the examinees who answered both items."""
        values, answered, weights = self.values, self.answered, self.weights
        shape = values.shape[0], values.shape[0]
        partners = answered
        if isinstance(answered, np.ndarray) and answered.all():
            # Every pair has the same examinees, so that one of them stands for all.
            partners = answered[:1]
        weighted = _multiply_elementwise(values, weights)
        present = _multiply_elementwise(partners, weights)
        total = examinees = _compute_cross_product(present, partners)
        if weights is not None:  # Kish's effective size
            examinees = total**2 / np.maximum(
                _compute_cross_product(_multiply_elementwise(present, weights), partners), 1e-30
            )
        examinees = np.broadcast_to(examinees, shape)
        q3 = np.zeros(shape, dtype=np.float32)
        is_defined = np.zeros(shape, dtype=bool)
        # From here on there is one entry per pair, since most pairs in a pool have no data.
        item, other = np.divmod(np.flatnonzero(np.triu(examinees >= MIN_EXAMINEES, 1)), len(q3))
        if not len(item):
            return PairCorrelations(q3, is_defined, examinees)
        inverse_total = 1 / np.broadcast_to(total, shape)[item, other]

        factors = [
            (weighted, partners),
            (_multiply_elementwise(weighted, values), partners),
            (weighted, values),
        ]
        sums, squares, products = (
            np.broadcast_to(product, shape)
            for product in map_in_threads(lambda pair: _compute_cross_product(*pair), factors)
        )

        def compute_means(pair_sums: Floats) -> Floats:
            """Compute (2, pairs): each item's mean among the examinees who answered both."""
            by_item = np.array([pair_sums[item, other], pair_sums[other, item]])
            pair_means: Floats = by_item * inverse_total
            return pair_means

        mean = compute_means(sums)
        variance = compute_means(squares) - mean**2
        covariance = products[item, other] * inverse_total - mean.prod(axis=0)
        varies = variance.min(axis=0) > _MIN_VARIANCE
        correlations = covariance[varies] / np.sqrt(variance.prod(axis=0)[varies])
        item, other = item[varies], other[varies]
        q3[item, other] = q3[other, item] = correlations.clip(-1, 1)
        is_defined[item, other] = is_defined[other, item] = True
        return PairCorrelations(q3, is_defined, examinees)

    def compute_robust_z(self, item: int, other: int) -> float:
        """Compute Σx/√Σx² of the centered residuals' products x, which is robust to an outlier."""
        values, answered = (
            _to_dense(matrix[[item, other]]) for matrix in (self.values, self.answered)
        )
        both_answered = answered.all(axis=0)
        weights = (
            np.ones(both_answered.sum()) if self.weights is None else self.weights[both_answered]
        )
        centered = (
            values[:, both_answered]
            - np.average(values[:, both_answered], axis=1, weights=weights)[:, None]
        )
        products = weights * centered.prod(axis=0)
        return float(safe_divide(products.sum(), np.linalg.norm(products), otherwise=0))


@dataclass(frozen=True)
class PairCorrelations:
    """Each is (items, items)."""

    q3: Floats  # 0 where it is undefined
    is_defined: Bools  # false on the diagonal, and for a pair that too few examinees answered
    examinees: Floats  # who answered both; with weights, their effective number

    @property
    def pair_count(self) -> int:
        return int(np.count_nonzero(self.is_defined)) // 2

    @property
    def mean(self) -> float:
        """The mean Q3, which is below 0 since ability is estimated from the same responses."""
        return float(self.q3.sum(dtype=float)) / max(2 * self.pair_count, 1)


def _build_single_block(responses: CodeMatrix) -> Block:
    items, examinees = responses.shape
    if isinstance(responses, DenseCodeMatrix):
        return DenseBlock(
            np.arange(examinees),
            group=0,
            weights=None,
            item_indices=ALL,
            codes=responses.codes,
            is_complete=False,
            item_count=items,
        )
    return SparseBlock(np.arange(examinees), group=0, weights=None, cells=responses)


def _as_matrix(by_response: Floats, responses: CodeMatrix) -> Matrix:
    if isinstance(responses, DenseCodeMatrix):
        return by_response
    matrix = responses.to_sparse()
    parts = by_response.ravel(), matrix.indices, matrix.indptr
    return sparse.csc_array(parts, shape=matrix.shape).tocsr()


def _multiply_elementwise(matrix: Matrix, factor: Matrix | None) -> Matrix:
    """Multiply `matrix` by `factor`, or by 1 if that is None."""
    if factor is None:
        return matrix
    if isinstance(matrix, np.ndarray):
        return matrix * _to_dense(factor)
    return sparse.csr_array(matrix.multiply(factor))


def _compute_cross_product(left: Matrix, right: Matrix) -> Floats:
    return _to_dense(cast(Matrix, left @ right.T))


def _to_dense(matrix: Matrix) -> Floats:
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense
