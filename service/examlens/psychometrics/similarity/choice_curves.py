"""The probability of every choice at every level of ability, given that the item is answered."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # loads `scipy.stats`, which is slow to import, at its first use
from scipy.special import logit, ndtri

from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.similarity.logit import IMPOSSIBLE, fit_logits

LEVELS = np.linspace(-3, 3, 31)
# A choice's logit is a line plus three Gaussian basis functions. Each is scaled by its prior SD,
# so that the curve is nearly linear in a small class, and flexible in a large cohort.
_GAUSSIAN_BASIS = [0.5 * np.exp(-((LEVELS - center) ** 2) / 2) for center in (-2, 0, 2)]
SMOOTH = np.array([np.full(len(LEVELS), 3.0), 0.4 * LEVELS, *_GAUSSIAN_BASIS])
RIGID = SMOOTH[:1]  # intercepts only, which no group of examinees can distort
_VARIANCE_RANK = 3
_ITEM_BATCH_SIZE = 50


@dataclass(frozen=True)
class Choices:
    """Tables of (items, choices)."""

    offered: Bools
    correct: Bools

    def with_no_answer(self, values: Floats | Bools) -> Floats:
        """Convert `values` by choice to a table by code, with 0 for no answer."""
        table = np.zeros((len(self.offered), self.offered.shape[1] + 1), dtype=np.float32)
        table[:, 1:] = values
        return table


def compute_ability_levels(answers: CodeMatrix, choices: Choices) -> Integers:
    """Index `LEVELS` by the normal score of each examinee's rank. All must have an answer.

    They are ranked by their log-odds of a right answer, less the cohort's on the same items.
    """
    code_counts = answers.count_codes(choices.offered.shape[1] + 1)[:, 1:]
    easiness = safe_divide((code_counts * choices.correct).sum(axis=1), code_counts.sum(axis=1), 0)
    answered = answers.count_by_examinee(1)
    observed_logit, expected_logit = (
        logit((answers.sum_by_examinee(choices.with_no_answer(credit)) + 0.5) / (answered + 1))
        for credit in (choices.correct, easiness[:, None])
    )
    ability = ndtri(
        scipy.stats.rankdata((observed_logit - expected_logit).round(4)) / (len(answered) + 1)
    )
    levels: Integers = np.digitize(ability, (LEVELS[1:] + LEVELS[:-1]) / 2)
    return levels


@dataclass(frozen=True)
class ChoiceCurves:
    choices: Choices
    probability: Floats  # (levels, items, choices)

    @classmethod
    def fit(cls, choices: Choices, counts: Floats, basis: Floats = SMOOTH) -> ChoiceCurves:
        """Fit `counts`, (items, choices, levels). The prior slope of a correct choice is 1."""
        width = counts.shape[1]
        offset = np.where(
            choices.offered[..., None], choices.correct[..., None] * LEVELS, IMPOSSIBLE
        )
        design = np.kron(np.eye(width), basis).reshape(-1, width, len(LEVELS))
        fitted = np.empty(counts.shape)
        for start in range(0, len(counts), _ITEM_BATCH_SIZE):
            part = slice(start, start + _ITEM_BATCH_SIZE)
            designs = np.repeat(design[None], len(counts[part]), axis=0)
            fitted[part] = fit_logits(offset[part], designs, counts[part])
        return cls(choices, (fitted * choices.offered[..., None]).transpose(2, 0, 1))

    def compute_residuals(self, answers: Integers, level: Integers) -> Floats:
        """Compute x − p for `answers`, (items, examinees), with a column per offered choice."""
        item, choice = np.nonzero(self.choices.offered)
        chosen = np.ascontiguousarray(answers[item].T)
        residuals: Floats = self._by_column[level]
        np.subtract(chosen == (choice + 1).astype(chosen.dtype), residuals, out=residuals)
        residuals *= chosen > 0
        return residuals

    def compute_variance_factors(self, answers: Integers, level: Integers) -> Floats:
        """Compute a row per examinee, such that the product of two is the variance of their T."""
        factors: Floats = self._variance_factors[level]
        factors *= np.ascontiguousarray(answers.T > 0)[:, None]
        return factors.reshape(len(level), -1)

    @cached_property
    def _by_column(self) -> Floats:
        return np.ascontiguousarray(self.probability[:, self.choices.offered], dtype=np.float32)

    @cached_property
    def _variance_factors(self) -> Floats:
        """(levels, rank, items).

        An item adds tr(C C′) to the variance, where C = diag(p) − p pᵀ is the covariance of one
        examinee's x. C changes so smoothly with ability that a few singular vectors approximate it.
        """
        p = self.probability.transpose(1, 0, 2)[..., None]
        covariance = (p * np.eye(p.shape[2]) - p * p.mT).reshape(len(p), len(LEVELS), -1)
        vectors, values, _ = np.linalg.svd(covariance, full_matrices=False)
        factors = (vectors * values[:, None])[..., :_VARIANCE_RANK]
        return np.ascontiguousarray(factors.transpose(1, 2, 0), dtype=np.float32)
