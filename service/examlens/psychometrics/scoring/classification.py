"""Classification accuracy at a cut, integrated over the distribution of the traits.

Raw scores follow Lee (2010). Proficiency follows Rudner (2001), except that what is taken as normal
is the slope of the log-likelihood at the cut. An estimate reaches the cut when that slope reaches
some threshold, and the threshold carries the estimator's shrinkage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy  # loads `scipy.interpolate`, which is slow to import, at its first use
from scipy.special import ndtr, softmax

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.models.definitions import BLANK, HIGHEST_RESPONSE, WRONG
from examlens.psychometrics.models.parameters import Parameters, Population
from examlens.psychometrics.models.raw_scores import MAX_SCORE_COUNT, compute_score_probabilities
from examlens.psychometrics.models.response_curves import (
    OTHER_TRAIT_WEIGHTS,
    compute_response_probabilities,
)

_FINE_POINTS = 4001  # true status is a step along the trait, which a coarse grid would misplace
_THRESHOLD_COUNT = 401
_STEPS_PER_ITEM = 6
_DIFFERENCE_STEP = 1e-4  # for derivatives by θ
_EPSILON = 1e-7
_EM_STEPS = 50


@dataclass(frozen=True)
class Classification:
    """Proportions of the examinees, and the score variance of an examinee at the cut."""

    pass_share: float
    false_pass: float
    false_fail: float
    consistency: float
    error_variance: float  # NaN if no true score lies at the cut

    @classmethod
    def pool(cls, parts: Sequence[Classification], sizes: Floats) -> Classification:
        rows = np.array([list(vars(part).values()) for part in parts])
        weights = sizes[:, None] * ~np.isnan(rows)
        with np.errstate(invalid="ignore"):
            return cls(*(np.nansum(rows * weights, axis=0) / weights.sum(axis=0)).tolist())


@dataclass(frozen=True)
class FormModel:
    """One set of items, along proficiency and at quadrature points of any other trait."""

    items: Integers  # indices in the section
    theta: Floats
    probabilities: Floats  # (responses, items, points, others)
    points: Floats  # (items, responses)
    offset: float  # what the items outside the model add to every raw score
    step: float  # every real raw score is a multiple of it

    @cached_property
    def _raw_distribution(self) -> tuple[Floats, Floats]:
        scores, probabilities = compute_score_probabilities(self.probabilities, self.points)
        return scores + self.offset, probabilities

    @property
    def _other_trait_weights(self) -> Floats:
        return OTHER_TRAIT_WEIGHTS if self.probabilities.shape[-1] > 1 else np.ones(1)

    def compute_likelihoods(self, raw_scores: Floats) -> Floats:
        """Compute the likelihood of each of `raw_scores`: (raw scores, points)."""
        scores, probabilities = self._raw_distribution
        nearest = np.interp(raw_scores, scores, np.arange(len(scores))).round().astype(np.intp)
        return np.asarray((probabilities @ self._other_trait_weights)[nearest])

    def classify_by_raw_score(self, cut: float, cohort: Population) -> Classification:
        """Classify by raw score. A true pass is an expected raw score of at least `cut`."""
        mean, variance = self._compute_moments(self.points)
        margin = mean + self.offset - cut
        errors = []
        for margins, variances in zip(margin.T, variance.T, strict=True):
            monotone_margins = np.maximum.accumulate(margins)
            errors.append(np.interp(0, monotone_margins, variances, left=np.nan, right=np.nan))
        weights = self._other_trait_weights * ~np.isnan(errors)
        error = np.nansum(weights * errors) / weights.sum() if weights.any() else np.nan
        return self._classify(self._compute_raw_score_tail(cut), margin, cohort, error)

    def classify_by_proficiency(
        self,
        cut: float,
        cohort: Population,
        scoring: Parameters,
        prior: Population | None,
        raw_cut: float | None = None,
    ) -> Classification:
        """Classify by the estimate from the proficiency nodes in `scoring`: the posterior mean
        under `prior`, or else Warm's. With `raw_cut`, the raw score decides instead."""
        clipped_cut = float(np.clip(cut, self.theta[0], self.theta[-1]))
        slopes, information, bias = (
            derivative[self.items] for derivative in _compute_derivatives(scoring, clipped_cut)
        )
        answer_rates = np.ones(len(self.items))  # P(answer) for each item, at the cut
        assumed = self  # the form that the estimator assumes
        if not scoring.model.nodes[0].is_always_administered:
            blank = self.probabilities[BLANK] @ self._other_trait_weights
            answer_rates = 1 - np.array([np.interp(clipped_cut, self.theta, row) for row in blank])
            assumed = self._assume_missing_at_random(answer_rates)
        total = float(answer_rates @ information)
        margin = np.broadcast_to((self.theta - cut)[:, None], self.probabilities.shape[2:])
        if raw_cut is not None:
            passing = self._compute_raw_score_tail(raw_cut)
        elif clipped_cut != cut or total < _EPSILON:
            center = prior.mean[-1] if prior else 0.0
            passing = np.full(margin.shape, float(center >= cut))
        else:
            warm_threshold = -float(answer_rates @ bias) / (2 * total)
            passing = self._compute_estimate_tail(
                cut, slopes, prior=prior, warm_threshold=warm_threshold, assumed=assumed
            )
        error = 1 / total if clipped_cut == cut and total >= _EPSILON else np.nan
        return self._classify(passing, margin, cohort, error)

    def compute_raw_score_error(self, theta: float) -> float:
        """Compute the error variance at `theta` of a proficiency estimated from the raw score:
        Var(score | θ) / (dE[score | θ]/dθ)², with any other trait integrated out."""
        means, variances = self._compute_moments(self.points)
        mean = means @ self._other_trait_weights
        variance = (variances + (means - mean[:, None]) ** 2) @ self._other_trait_weights
        slope = float(scipy.interpolate.CubicSpline(self.theta, mean)(theta, 1))
        if not self.theta[0] <= theta <= self.theta[-1] or slope < _EPSILON:
            return np.nan
        return float(np.interp(theta, self.theta, variance)) / slope**2

    def _assume_missing_at_random(self, answer_rates: Floats) -> FormModel:
        """Return the form as assumed by an estimator that treats blanks as missing at random."""
        answers = self.probabilities.mean(axis=3, keepdims=True)
        answers[BLANK] = 0
        answers *= answer_rates[:, None, None] / (answers.sum(axis=0) + 1e-300)
        answers[BLANK] = 1 - answer_rates[:, None, None]
        return replace(self, probabilities=answers)

    def _compute_estimate_tail(
        self,
        cut: float,
        slopes: Floats,
        *,
        prior: Population | None,
        warm_threshold: float,
        assumed: FormModel,
    ) -> Floats:
        """Compute P(estimate ≥ `cut`): (points, others)."""
        possible = self.probabilities.any(axis=(2, 3)).T
        slopes = slopes[:, : possible.shape[1]]
        gains = (slopes - slopes[:, [WRONG]]) * possible
        unit = gains[gains > _EPSILON].min(initial=np.inf)
        # Under a common slope there are only as many estimates as raw scores: too few for a curve.
        if np.isfinite(unit) and np.allclose(gains / unit, (gains / unit).round(), atol=1e-5):
            counts, probabilities = compute_score_probabilities(
                self.probabilities, (gains / unit).round()
            )
            if prior is None:
                passed = slopes[:, WRONG].sum() + unit * counts >= warm_threshold
            else:
                passed = self._compute_posterior_means(np.log(probabilities + 1e-300), prior) >= cut
            return np.asarray(probabilities[passed].sum(axis=0))
        threshold = warm_threshold if prior is None else assumed._find_threshold(cut, slopes, prior)
        if assumed is not self:
            # Examinees who answer few items make the sum far from normal.
            max_score_count = min(_STEPS_PER_ITEM * len(slopes) + _THRESHOLD_COUNT, MAX_SCORE_COUNT)
            sums, probabilities = compute_score_probabilities(
                self.probabilities, slopes, max_score_count
            )
            proportions = ((sums - threshold) / (sums[1] - sums[0]) + 0.5).clip(0, 1)
            return np.tensordot(proportions, probabilities, 1)
        mean, variance = self._compute_moments(slopes)
        return np.asarray(ndtr((mean - threshold) / np.sqrt(variance + _EPSILON)))

    def _find_threshold(self, cut: float, slopes: Floats, prior: Population) -> float:
        """Find the sum of `slopes` at which the posterior mean equals `cut`."""
        mean, variance = self._compute_moments(slopes)
        values = np.linspace(mean.min(), mean.max(), _THRESHOLD_COUNT)
        sd = np.sqrt(variance + _EPSILON)
        log_density = -0.5 * ((values[:, None, None] - mean) / sd) ** 2 - np.log(sd)
        means = np.maximum.accumulate(self._compute_posterior_means(log_density, prior))
        return float(np.interp(cut, means, values, left=-np.inf, right=np.inf))

    def _compute_posterior_means(self, log_likelihoods: Floats, prior: Population) -> Floats:
        joint = (
            log_likelihoods
            + np.log(self._other_trait_weights)
            + _compute_log_density(prior, self.theta)[:, None]
        )
        return np.asarray(softmax(joint, axis=(1, 2)).sum(axis=2) @ self.theta)

    def _compute_raw_score_tail(self, cut: float) -> Floats:
        """Compute P(raw score ≥ `cut`): (points, others).

        Merged categories earn their mean, so a score may lie between two real ones.
        """
        scores, probabilities = self._raw_distribution
        lowest_passing = np.ceil((cut - _EPSILON) / self.step)
        proportions = (scores / self.step - lowest_passing + 1).round(5).clip(0, 1)
        return np.tensordot(proportions, probabilities, 1)

    def _compute_moments(self, values: Floats) -> tuple[Floats, Floats]:
        """Compute the mean and variance, each (points, others), of the sum of `values`."""
        response_values = values[:, : len(self.probabilities)]
        means, squares = (
            np.einsum("ir,ripo->ipo", powers, self.probabilities)
            for powers in (response_values, response_values**2)
        )
        return means.sum(axis=0), np.maximum(squares - means**2, 0).sum(axis=0)

    def _classify(
        self, passing: Floats, margin: Floats, cohort: Population, error_variance: float
    ) -> Classification:
        """Integrate P(pass) in `passing`, given the true score's `margin` above the cut."""
        fine = np.linspace(self.theta[0], self.theta[-1], _FINE_POINTS)
        probability = scipy.interpolate.CubicSpline(self.theta, passing)(fine).clip(0, 1)
        true_pass_mask = scipy.interpolate.CubicSpline(self.theta, margin)(fine) >= -_EPSILON
        weights = softmax(_compute_log_density(cohort, fine))[:, None] * self._other_trait_weights
        return Classification(
            pass_share=float((weights * probability).sum()),
            false_pass=float((weights * probability)[~true_pass_mask].sum()),
            false_fail=float((weights * (1 - probability))[true_pass_mask].sum()),
            consistency=float((weights * (probability**2 + (1 - probability) ** 2)).sum()),
            error_variance=error_variance,
        )


def fit_population(
    likelihoods: Floats, weights: Floats, theta: Floats, start: Population
) -> Population:
    """Fit the mean and SD of proficiency to `likelihoods`, (examinees, points), by EM."""
    population = start
    valid_mask = likelihoods.any(axis=1)
    if not valid_mask.any():
        return start
    likelihoods, weights = likelihoods[valid_mask], weights[valid_mask]
    for _ in range(_EM_STEPS):
        density = softmax(_compute_log_density(population, theta)) + 1e-40
        proportions = density * (weights / (likelihoods @ density + 1e-300) @ likelihoods)
        mean = np.average(theta, weights=proportions)
        sd = max(np.sqrt(np.average((theta - mean) ** 2, weights=proportions)), theta[1] - theta[0])
        population = replace(start, mean=np.array([mean]), sd=np.array([sd]))
    return population


def _compute_log_density(population: Population, theta: Floats) -> Floats:
    return np.asarray(-0.5 * ((theta - population.mean[-1]) / population.sd[-1]) ** 2)


def _compute_derivatives(parameters: Parameters, theta: float) -> tuple[Floats, Floats, Floats]:
    """Compute (log P)′ by item and response; and by item, the information and Σ P′·P″/P."""
    probabilities = compute_response_probabilities(
        parameters, theta + _DIFFERENCE_STEP * np.array([[-1.0, 0, 1]])
    )
    below, center, above = probabilities.T
    first = (above - below) / (2 * _DIFFERENCE_STEP)
    second = (above - 2 * center + below) / _DIFFERENCE_STEP**2
    slopes = np.zeros((len(center), HIGHEST_RESPONSE + 1))
    response_slopes = slopes[:, : center.shape[1]]
    np.divide(first, center, out=response_slopes, where=center > 1e-12)
    information = (response_slopes * first).sum(axis=1)
    bias = (response_slopes * second).sum(axis=1)
    if parameters.model.nodes[0].is_always_administered:
        slopes[:, BLANK] = slopes[:, WRONG]
    return slopes, information, bias
