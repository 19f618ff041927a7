"""Local dependence and a second dimension, from residual correlations."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.special import ndtri

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import MAX_SPARSE_DENSITY
from examlens.psychometrics.diagnostics.residuals import PairCorrelations, Residuals

FALSE_POSITIVE_RATE = 0.01  # familywise, over all of a section's item pairs
EIGENVALUES = 3
_FULL_DECOMPOSITION_ITEMS = 50  # with more, Lanczos's method is quicker


@dataclass(frozen=True)
class PairedItem:
    """The other item of a pair."""

    item: int
    q3: float


def find_strongest_pairs(pairs: PairCorrelations) -> dict[int, PairedItem]:
    """Map each item to the item with which its Q3 is largest."""
    closest = np.where(pairs.is_defined, pairs.q3, -np.inf).argmax(axis=1).tolist()
    return {
        item: PairedItem(other, float(pairs.q3[item, other]))
        for item, other in enumerate(closest)
        if pairs.is_defined[item, other]
    }


def find_significant_pairs(pairs: PairCorrelations, residuals: Residuals) -> dict[int, PairedItem]:
    """Map each item to the item with the largest significantly positive Q3.

    The bound is Bonferroni's. Q3·√n screens the pairs, and the robust z confirms one, since two
    very easy items correlate highly as soon as one able examinee slips on both.
    """
    critical_z = -ndtri(FALSE_POSITIVE_RATE / pairs.pair_count)
    screened_q3 = pairs.q3 * (pairs.q3 * np.sqrt(pairs.examinees) > critical_z)
    return {
        item: PairedItem(other, float(screened_q3[item, other]))
        for item, other in enumerate(screened_q3.argmax(axis=1).tolist())
        if screened_q3[item, other] and residuals.compute_robust_z(item, other) > critical_z
    }


@dataclass(frozen=True)
class Contrast:
    """The first principal component of the residuals."""

    eigenvalues: Floats  # the first few, largest first
    null_eigenvalue: float  # about the largest that independent items would give
    excess_proportion: float  # the first eigenvalue's excess over the null, per paired item
    items: Integers  # those that are in any pair
    loadings: Floats  # of those items; the largest in size is positive

    @classmethod
    def from_correlations(cls, pairs: PairCorrelations) -> Contrast:
        """Noise alone takes the first eigenvalue of k items and n examinees to (1 + √(k/n))², the
        edge of the Marchenko–Pastur law. Where pairs differ in n, an item's sum of 1/n over its
        pairs stands for k/n. A mean Q3 below 0 raises every contrast by as much.
        """
        items = np.flatnonzero(pairs.is_defined.any(axis=1))
        matrix = pairs.q3 if len(items) == len(pairs.q3) else pairs.q3[np.ix_(items, items)]
        if len(items) <= _FULL_DECOMPOSITION_ITEMS:
            values, vectors = np.linalg.eigh(matrix)
        else:
            is_sparse = 2 * pairs.pair_count < MAX_SPARSE_DENSITY * matrix.size
            start = np.random.default_rng(0).normal(size=len(items)).astype(matrix.dtype)
            values, vectors = eigsh(
                sparse.csr_array(matrix) if is_sparse else matrix,
                k=EIGENVALUES,
                which="LA",
                v0=start,
                tol=1e-3,
            )
        # The matrix has zeros on its diagonal, where the correlations are 1.
        eigenvalues = 1 + values[::-1][:EIGENVALUES].astype(float)
        first = vectors[:, -1]
        noise = (pairs.is_defined / np.maximum(pairs.examinees, 1)).sum(axis=1).max()
        null_eigenvalue = float((1 + np.sqrt(noise)) ** 2 * (1 - min(pairs.mean, 0)))
        length = 1 + float(first**2 @ pairs.is_defined.sum(axis=1)[items])
        loadings = first * np.sign(first[np.abs(first).argmax()]) * np.sqrt(eigenvalues[0])
        excess_proportion = max(eigenvalues[0] - null_eigenvalue, 0) / length
        return cls(
            eigenvalues=eigenvalues,
            null_eigenvalue=null_eigenvalue,
            excess_proportion=excess_proportion,
            items=items,
            loadings=loadings,
        )

    @property
    def breadth(self) -> float:
        """The effective item count: m, if m items load equally and the others not at all."""
        return float((self.loadings**2).sum() ** 2 / (self.loadings**4).sum())
