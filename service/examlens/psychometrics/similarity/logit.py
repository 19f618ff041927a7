"""Many small multinomial logit models, fitted in a batch."""

import numpy as np
from scipy.special import softmax

from examlens.psychometrics.data.arrays import Floats

IMPOSSIBLE = -100.0  # the logit of a choice that an item does not have
_MAX_ITERATIONS = 40
_MAX_LOGIT_CHANGE = 2.0  # of any logit in a step: further out, Newton's method can overshoot
_TOLERANCE = 0.02


def fit_logits(offset: Floats, design: Floats, counts: Floats) -> Floats:
    """Compute softmax(offset + design · β) at the posterior mode of each model's β.

    `offset`, `counts` and the result are (models, choices, rows), and `design` has an axis of
    coefficients after the first. β has a standard normal prior, so a coefficient's freedom is
    set by the scale of its part of the design.
    """
    models, size = design.shape[:2]
    flat = design.reshape(models, size, -1)
    totals = counts.sum(axis=1, keepdims=True)
    logits, coefficients = offset.copy(), np.zeros((models, size, 1))
    for _ in range(_MAX_ITERATIONS):
        probability = softmax(logits, axis=1)
        expected = totals * probability
        gradient = flat @ (counts - expected).reshape(models, -1, 1) - coefficients
        mean = np.einsum("mdkr,mkr->mdr", design, probability)
        information = (flat * expected.reshape(models, 1, -1)) @ flat.mT - (mean * totals) @ mean.mT
        step = np.linalg.solve(information + np.eye(size), gradient)
        logit_change = (step.mT @ flat).reshape(logits.shape)
        max_change = np.abs(logit_change).max(axis=(1, 2), keepdims=True)
        step_scale = _MAX_LOGIT_CHANGE / np.maximum(max_change, _MAX_LOGIT_CHANGE)
        coefficients += step_scale * step
        logits += step_scale * logit_change
        if max_change.max() < _TOLERANCE:
            break
    fitted: Floats = softmax(logits, axis=1)
    return fitted
