"""The upper tail of a pair's T, by the saddlepoint method."""

import numpy as np
from scipy.special import log_ndtr

from examlens.psychometrics.data.arrays import Bools, Floats

# The variance added to each conditioning score, in items. It keeps the equations solvable for an
# examinee whose score has almost no variance.
_SCORE_RIDGE = np.diag([1e-9, 1.0, 1.0])
_MAX_ITERATIONS = 40
_MAX_STEP_SIZE = 0.75
_TOLERANCE = 1e-6  # Newton's decrement: twice the predicted remaining gain in the exponent


def compute_log_tail(first: Floats, second: Floats, correct: Bools, observed: Floats) -> Floats:
    """Compute log P(T ≥ observed) for independent examinees, given their expected scores.

    `first` and `second` are (pairs, choices, items) of probabilities, and `correct` is (choices,
    items). The test conditions on the scores because the probabilities were fitted to them: two
    examinees with five wrong answers each cannot share ten.

    T and the two scores are sums over independent items, and so is their joint cumulant
    generating function K. Let (s, λ, λ′) minimize K − sT, with the scores centered. With
    w = √(2(sT − K)) and u = s√(det K″ / the product of the scores' variances), the tail is the
    normal one at w + log(u/w)/w: Skovgaard's double saddlepoint, in Barndorff-Nielsen's form.
    That fails at the very end of T's range, where Chernoff's bound exp(K − sT) takes over.
    """
    terms = _compute_terms(first, second, correct)
    pairs, _, outcomes, items = terms.shape
    probability = (first[:, :, None] * second[:, None]).reshape(pairs, outcomes, items)
    target, tilt = observed[:, None] * np.array([1, 0, 0]), np.zeros((pairs, 3))
    exponent, log_determinant, s = np.zeros((3, pairs))
    active_indices = np.arange(pairs)
    for iteration in range(_MAX_ITERATIONS):
        cumulant, mean, covariance = _compute_cumulants(
            terms[active_indices], probability[active_indices], tilt[active_indices]
        )
        if iteration == 0:
            log_score_variances = np.log(covariance[:, 1, 1] * covariance[:, 2, 2])
        s[active_indices] = tilt[active_indices, 0]
        exponent[active_indices] = cumulant - s[active_indices] * observed[active_indices]
        log_determinant[active_indices] = np.linalg.slogdet(covariance).logabsdet
        residual = target[active_indices] - mean
        step = np.linalg.solve(covariance, residual[..., None])[..., 0]
        length = np.abs(step).max(axis=1, keepdims=True)
        tilt[active_indices] += step * _MAX_STEP_SIZE / np.maximum(length, _MAX_STEP_SIZE)
        if not len(active_indices := active_indices[(step * residual).sum(axis=1) > _TOLERANCE]):
            break

    bound = np.minimum(exponent, 0)
    w = np.sqrt(-2 * bound).clip(1e-6)
    u = s.clip(1e-6) * np.exp((log_determinant - log_score_variances) / 2)
    tail = np.minimum(log_ndtr(-(w + np.log(u / w) / w)), bound)
    log_p_values: Floats = np.where((s > 0) & (bound < 0), tail, 0)
    return log_p_values


def _compute_terms(first: Floats, second: Floats, correct: Bools) -> Floats:
    """Compute (pairs, 3, pairs of choices, items): each item's terms of T and centered scores.

    Where the two choose k and l, it adds δ(k, l) − p′(k) − p(l) + p·p′ to T.
    """
    pairs, width, items = first.shape
    terms = np.empty((pairs, 3, width, width, items))
    terms[:, 0] = np.eye(width)[..., None] - second[:, :, None] - first[:, None]
    terms[:, 0] += (first * second).sum(axis=1)[:, None, None]
    terms[:, 1] = (correct - (first * correct).sum(axis=1, keepdims=True))[:, :, None]
    terms[:, 2] = (correct - (second * correct).sum(axis=1, keepdims=True))[:, None]
    return terms.reshape(pairs, 3, -1, items)


def _compute_cumulants(
    terms: Floats, probability: Floats, tilt: Floats
) -> tuple[Floats, Floats, Floats]:
    """Compute K, its gradient and its Hessian at `tilt`."""
    flat = terms.reshape(len(terms), 3, -1)
    weight = probability * np.exp((tilt[:, None] @ flat).reshape(probability.shape))
    total = weight.sum(axis=1, keepdims=True)
    weighted = terms * (weight / total)[:, None]
    mean, ridge_term = weighted.sum(axis=2), tilt @ _SCORE_RIDGE
    return (
        np.log(total).sum(axis=(1, 2)) + (ridge_term * tilt).sum(axis=1) / 2,
        mean.sum(axis=2) + ridge_term,
        weighted.reshape(flat.shape) @ flat.mT - mean @ mean.mT + _SCORE_RIDGE,
    )
