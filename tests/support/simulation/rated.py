"""Reference implementations for rated items, which share no code with the engine."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

from tests.support.exams import read_exam, to_wide_csv


def compute_probabilities(model, a, steps, theta, c=0):
    """Compute (categories, points). With one step, both models are the 2PL, or with `c` the 3PL."""
    logits = a * (theta - np.array(steps)[:, None])
    if len(steps) == 1:
        correct_probability = c + (1 - c) * expit(logits[0])
        return np.array([1 - correct_probability, correct_probability])
    if model == "gpcm":
        return softmax(np.vstack([0 * theta, logits]).cumsum(axis=0), axis=0)
    return -np.diff(np.vstack([np.ones_like(theta), expit(logits), 0 * theta]), axis=0)


@dataclass
class RatedParameters:
    model: str
    items: list  # of (a, steps), or (a, steps, c)

    @classmethod
    def draw_parameters(cls, model, steps, rng, common_slope=False):
        slopes = np.full(len(steps), 1.1) if common_slope else rng.uniform(0.7, 1.7, len(steps))
        step_offsets = [np.linspace(-1, 1, n) * (n > 1) + rng.normal(0, 0.1, n) for n in steps]
        return cls(
            model,
            [
                (a, np.sort(offsets) + rng.normal(0, 0.6))
                for a, offsets in zip(slopes, step_offsets, strict=True)
            ],
        )

    @classmethod
    def from_analysis(cls, analysis):
        section = analysis.result.calibration.sections["all"]
        nodes = (item.proficiency for item in section.items)
        return cls(
            section.rated_model,
            [node and (node.a, np.array(node.b_steps or [node.b]), node.c) for node in nodes],
        )

    def compute_curves(self, theta):
        return [
            item and compute_probabilities(self.model, *item[:2], theta, *item[2:])
            for item in self.items
        ]

    def draw(self, theta, rng):
        """Draw categories as (items, examinees)."""
        return np.array(
            [
                (rng.random(len(theta)) > curve.cumsum(axis=0)[:-1]).sum(axis=0)
                for curve in self.compute_curves(theta)
            ]
        )

    def compute_log_likelihoods(self, categories, theta):
        """Compute (examinees, points). A category of −1 means not presented."""
        total = np.zeros((categories.shape[1], len(theta)))
        for curve, row in zip(self.compute_curves(theta), categories, strict=True):
            if curve is not None:
                total[row >= 0] += np.log(np.maximum(curve, 1e-300))[row[row >= 0]]
        return total

    def compute_marginals(self, categories, mean=0, sd=1, points=161):
        """Compute each examinee's marginal log-likelihood, EAP and posterior SD."""
        theta = mean + sd * np.linspace(-7, 7, points)
        prior = norm.logpdf(theta, mean, sd)
        joint = self.compute_log_likelihoods(categories, theta) + prior - logsumexp(prior)
        posterior = softmax(joint, axis=1)
        means = posterior @ theta
        return logsumexp(joint, axis=1), means, np.sqrt(posterior @ theta**2 - means**2)

    def perturb(self, direction, size):
        rng = np.random.default_rng(direction)
        return RatedParameters(
            self.model,
            [
                item
                and (
                    item[0] + size * rng.normal(),
                    item[1] + size * rng.normal(size=len(item[1])),
                    *item[2:],
                )
                for item in self.items
            ],
        )


def build_rated_exam(categories, steps, **attributes):
    items = "item_id,max_score\n" + "".join(
        f"q{n},{max_score}\n" for n, max_score in enumerate(steps)
    )
    return read_exam(to_wide_csv(categories, **attributes), items, codes={"not_presented": ["-1"]})
