"""The test of single pairs, with counts that can be verified from the two examinees' answers."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.similarity.response_style import ResponseStyleModel, encode_one_hot
from examlens.psychometrics.similarity.saddlepoint import compute_log_tail
from examlens.psychometrics.similarity.scan import MIN_EXCESS


@dataclass(frozen=True)
class PairStatistics:
    """One value for each pair."""

    log_p: Floats
    compared: Integers
    identical: Integers
    expected_identical: Floats
    identical_wrong: Integers
    expected_identical_wrong: Floats


def compute_pair_statistics(
    pairs: Integers,
    answers: CodeMatrix,
    style_model: ResponseStyleModel,
    *,
    level: Integers,
    booklet: Integers,
) -> PairStatistics:
    members, index = np.unique(pairs, return_inverse=True)
    member_answers = answers.take(members).to_dense()
    fitted = style_model.compute_probabilities(member_answers, level[members], booklet[members])
    x, other_x = encode_one_hot(member_answers, fitted.shape[1])[index.T]
    both_answered = (x.any(axis=1) & other_x.any(axis=1))[:, None]
    # An item that either omitted gets a degenerate distribution, so that it adds nothing to T.
    degenerate = np.eye(fitted.shape[1], 1)
    p, other_p = np.where(both_answered, fitted[index.T], degenerate)

    excess = ((x - p) * (other_x - other_p) * both_answered).sum(axis=(1, 2))
    correct = style_model.curves.choices.correct.T
    log_p, tested = np.zeros(len(pairs)), excess >= MIN_EXCESS
    if tested.any():
        log_p[tested] = compute_log_tail(p[tested], other_p[tested], correct, excess[tested])
    same, expected, wrong = x & other_x, p * other_p * both_answered, ~correct
    return PairStatistics(
        log_p=log_p,
        compared=both_answered.sum(axis=(1, 2)),
        identical=same.sum(axis=(1, 2)),
        expected_identical=expected.sum(axis=(1, 2)),
        identical_wrong=(same & wrong).sum(axis=(1, 2)),
        expected_identical_wrong=(expected * wrong).sum(axis=(1, 2)),
    )
