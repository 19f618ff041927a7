"""Naive reference implementations of the models, which share no code with the engine."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import beta, multivariate_normal, norm

BLANK, WRONG, CORRECT = 1, 2, 3


def compute_probabilities(model, nodes, theta):
    """Compute the probability of each outcome on one item, at each row of `theta`."""
    p = [c + (1 - c) * expit(a * t + d) for (a, d, c), t in zip(nodes, theta.T, strict=True)]
    if model == "propensity":
        return {CORRECT: p[1], WRONG: (1 - p[1]) * p[0], BLANK: (1 - p[1]) * (1 - p[0])}
    if model == "omission":
        return {CORRECT: p[0] * p[1], WRONG: p[0] * (1 - p[1]), BLANK: 1 - p[0]}
    return {CORRECT: p[0], WRONG: 1 - p[0], BLANK: 1 - p[0]}


def compute_log_joint(model, nodes, correlation, outcomes, points=41):
    """Return the product grid, and log prior + log-likelihood on it: (examinees, grid)."""
    axis = np.linspace(-6, 6, points)
    if len(nodes) == 1:
        theta, prior = axis[:, None], norm.logpdf(axis)
    else:
        theta = np.stack(np.meshgrid(axis, axis), axis=2).reshape(-1, 2)
        prior = multivariate_normal([0, 0], [[1, correlation], [correlation, 1]]).logpdf(theta)
    joint = np.tile(prior - logsumexp(prior), (outcomes.shape[1], 1))
    for item, row in enumerate(outcomes):
        for outcome, probability in compute_probabilities(model, nodes[:, item], theta).items():
            joint[row == outcome] += np.log(np.maximum(probability, 1e-300))
    return theta, joint


def compute_log_likelihood(model, nodes, correlation, outcomes, points=41):
    patterns, counts = np.unique(outcomes, axis=1, return_counts=True)
    return counts @ logsumexp(
        compute_log_joint(model, nodes, correlation, patterns, points)[1], axis=1
    )


def compute_slope_log_prior(slopes, examinees):
    """The slopes' relative deviations from their mean are normal, and that mean is about 1."""
    strength = np.maximum(1 - examinees / 300, 0) ** 2 * (slopes != 0)
    if not (prior_mask := strength > 0).any():
        return 0
    slopes, strength = slopes[prior_mask], strength[prior_mask]
    mean = np.average(slopes, weights=strength)
    deviations = (slopes - mean) / np.sqrt(mean**2 + 0.05)
    of_mean = norm.logpdf(mean, 1, 0.5 / np.sqrt(strength.max()))
    return of_mean + norm.logpdf(deviations, 0, 0.25 / np.sqrt(strength)).sum()


def compute_objective(model, nodes, correlation, outcomes, points=41):
    lower_asymptotes, examinees = nodes[..., 2][nodes[..., 2] > 0], (outcomes > 0).sum(axis=1)
    return (
        compute_log_likelihood(model, nodes, correlation, outcomes, points)
        + beta.logpdf(lower_asymptotes, 5, 17).sum()
        + sum(compute_slope_log_prior(trait[:, 0], examinees) for trait in nodes)
    )


def compute_eap(model, nodes, correlation, outcomes, points=61):
    theta, joint = compute_log_joint(model, nodes, correlation, outcomes, points)
    posterior = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    mean = posterior @ theta
    return mean.T, np.sqrt(posterior @ theta**2 - mean**2).T


def calibrate(model, outcomes):
    """Maximize the objective with a general-purpose optimizer and numerical gradients."""
    traits, items = 2 if model in ("propensity", "omission") else 1, len(outcomes)

    def unpack_vector(x):
        nodes = x[:-1].reshape(traits, items, 3).copy()
        nodes[..., 0] = nodes[0, 0, 0] if model == "1pl" else nodes[..., 0]
        nodes[..., 2] = expit(nodes[..., 2]) * (model == "3pl")
        return nodes, np.tanh(x[-1]) * (traits - 1)

    start = np.append(np.tile([1.0, 0.0, -1.4], traits * items), 0.0)
    result = minimize(
        lambda x: -compute_objective(model, *unpack_vector(x), outcomes, 25 if traits == 2 else 81),
        start,
        method="BFGS",
        tol=1e-3,
    )
    return unpack_vector(result.x)
