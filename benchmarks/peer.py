"""Runs in the peers' environment: fits the exam in a pickle file, and writes the result over it."""

import pickle
import sys
import time
from pathlib import Path

import numpy as np

BLANK, WRONG, CORRECT = 1, 2, 3


def fit_mirt(model, outcomes):
    """The propensity model as two correlated factors on pseudo-items."""
    import mirt

    item_count = len(outcomes)
    wrong = np.where(outcomes == CORRECT, -1, (outcomes == WRONG).astype(int))
    data = np.vstack([wrong, outcomes == CORRECT]).T
    spec = f"F1 = 1-{item_count}\nF2 = {item_count + 1}-{2 * item_count}\nCOV = F1*F2"
    started = time.perf_counter()
    fit = mirt.fit_mirt(data, "2PL", n_factors=2, spec=spec, compute_standard_errors=False)
    seconds, estimates = time.perf_counter() - started, fit.model.parameters
    slopes, intercepts = estimates["slopes"].sum(axis=1), estimates["intercepts"]
    nodes = np.stack([slopes, intercepts, 0 * slopes], axis=1).reshape(2, item_count, 3)
    return seconds, nodes, float(fit.latent_covariance[0, 1])


def fit_theta(model, outcomes):
    """Time the fit after compilation, under the same prior on the lower asymptotes."""
    import theta
    from theta.priors import Priors

    data, times = (outcomes == CORRECT).T.astype(float), []
    for _ in range(3):
        started = time.perf_counter()
        fit = theta.fit(data, model.upper(), priors=Priors(c_a=5, c_b=17))
        a, b, c = (np.asarray(values) for values in (fit.a, fit.b, fit.c))
        times.append(time.perf_counter() - started)
    return min(times), np.stack([a, -a * b, c * (model == "3pl")], axis=1)[None], 0.0


def fit_rated(model, responses):
    """Each item's slope, and its intercepts."""
    import mirt

    started = time.perf_counter()
    fit = mirt.fit_mirt(
        responses.T.astype(int) - WRONG,
        model.upper(),
        accelerate="squarem",
        compute_standard_errors=False,
    )
    seconds, estimates = time.perf_counter() - started, fit.model.parameters
    slopes = estimates["discrimination"][:, None]
    steps = estimates["steps" if model == "gpcm" else "thresholds"]
    return seconds, np.hstack([slopes, -slopes * steps]), 0.0


file = Path(sys.argv[1])
model, outcomes = pickle.loads(file.read_bytes())
fit = {"propensity": fit_mirt, "gpcm": fit_rated, "grm": fit_rated}.get(model, fit_theta)
file.write_bytes(pickle.dumps(fit(model, outcomes)))
