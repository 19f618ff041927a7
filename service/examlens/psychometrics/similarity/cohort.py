"""The null model of independent answers, fitted robustly to a cohort that may contain copies."""

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.similarity.choice_curves import LEVELS, RIGID, ChoiceCurves, Choices
from examlens.psychometrics.similarity.response_style import estimate_latent_factors
from examlens.psychometrics.similarity.scan import PairScan, compute_critical_z

_SAMPLE_SIZE = 2000  # in a larger cohort, a colluding group is too small to distort the curves
_SCREENING_ERROR_RATE = 0.05  # for the whole sample, by the normal tail


def fit_cohort(
    answers: CodeMatrix, choices: Choices, level: Integers
) -> tuple[ChoiceCurves, Floats]:
    """Fit the choice curves and the latent factors.

    Ten copies in a small class would inflate the probability of their wrong choices. So examinees
    who are similar under the `RIGID` curves have a total weight of one.
    """
    width = choices.offered.shape[1] + 1
    counts = answers.count_by_group(width, level, len(LEVELS))[:, 1:]
    sample_indices = np.sort(np.random.default_rng(0).permutation(len(level))[:_SAMPLE_SIZE])
    sample, sample_level = answers.take(sample_indices), level[sample_indices]
    sizes = np.array([len(sample_indices)])
    rigid = ChoiceCurves.fit(choices, counts, RIGID)
    scan = PairScan(rigid, sample, sample_level, compute_critical_z(_SCREENING_ERROR_RATE, sizes))
    similar_pairs = scan.find_candidates(sizes).pairs
    weights = 1 / (1 + np.bincount(similar_pairs.ravel(), minlength=len(sample_indices)))
    counts -= sample.count_by_group(width, sample_level, len(LEVELS), 1 - weights)[:, 1:]
    curves = ChoiceCurves.fit(choices, counts)
    return curves, estimate_latent_factors(curves, sample.to_dense(), sample_level, weights)
