"""Simulates a section's scores, for examinees who take the forms that a sample of real ones did."""

from dataclasses import replace

import numpy as np

from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.data.responses import encode_responses
from examlens.analysis.data.scores import Scores
from examlens.analysis.scoring.decisions import (
    MIN_EXAMINEES_FOR_DISTRIBUTION,
    compute_blank_proportions,
)
from examlens.analysis.scoring.scorer import RawScores, SectionScorer
from examlens.analysis.section.section_data import SectionData
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, NOT_PRESENTED, WRONG
from examlens.psychometrics.models.quadrature import build_scoring_grids
from examlens.psychometrics.models.response_curves import compute_response_probabilities
from examlens.psychometrics.models.simulation import draw_responses
from examlens.psychometrics.scoring.eap import Eap
from examlens.schemas.calibration import SectionCalibration

_EM_STEPS = 8
_MIN_SD = 1e-3


class SectionSimulator:
    """`sample` has the indices of the real examinees; simulee i takes the form of `sample[i]`."""

    def __init__(
        self, data: SectionData, calibration: SectionCalibration, sample: Integers
    ) -> None:
        answers, section = data.scored, data.section
        points = data.plan.scheme.rules.points
        self._scorer = SectionScorer(calibration, answers.marking.items, points, section.estimator)
        self._scale, self._denominator = section.scale, answers.marking.denominator
        self.parameters = build_parameters(calibration, answers.item_ids)
        self._codes = encode_responses(
            answers.marking,
            answers.marks.take(sample),
            answers.outcomes.take(sample),
            self._scorer.categories,
        )
        self._first_indices = np.sort(np.unique(sample, return_index=True)[1])
        self._is_presented = self._codes.to_dense() != NOT_PRESENTED
        self.is_present = self._is_presented.any(axis=0)
        self._blank_proportions = np.zeros((len(answers.item_ids), 1))
        if len(self.parameters.model.nodes) == 1:
            self._blank_proportions[:, 0] = compute_blank_proportions(answers, self._scorer.points)
        # Adjustments, and the points of annulled and unmodeled items, are taken as observed.
        self.observed_scores = data.compute_rule_scores()["score"][sample]
        self._offsets = self.observed_scores - self._codes.sum_by_examinee(self._scorer.points)

    def estimate_trait(self, trait: int) -> tuple[float, float, Floats]:
        """Return the trait's mean and SD in the sample, and each distinct examinee's estimate.

        An estimate is standardized and divided by the reliability, so that the covariance of two
        sections' estimates is the correlation of their traits. It is NaN if absent.
        """
        parameters = self.parameters.select_trait(trait)
        population = parameters.population
        is_present = self.is_present[self._first_indices]
        estimates = np.full(len(is_present), np.nan)
        if parameters.measured[0] and is_present.any():
            response_data = ResponseData.from_responses(self._codes.take(self._first_indices))
            for _ in range(_EM_STEPS):
                parameters = replace(parameters, populations=(population,))
                estimator = Eap(parameters, build_scoring_grids(parameters))
                scores = estimator.compute_scores(response_data, np.zeros(0), ())
                estimates = np.where(is_present, scores.mean[0], np.nan)
                if np.isfinite(estimates).sum() < MIN_EXAMINEES_FOR_DISTRIBUTION:
                    break
                variance = np.nanvar(estimates) + np.nanmean(scores.sd[0, is_present] ** 2)
                mean, sd = np.nanmean(estimates), max(np.sqrt(variance), _MIN_SD)
                population = replace(population, mean=np.array([mean]), sd=np.array([sd]))
            variance = np.nanvar(estimates)
            error_variance = np.nanmean(scores.sd[0, is_present] ** 2)
            estimates = (estimates - np.nanmean(estimates)) * (
                np.sqrt(variance + error_variance) / max(variance, _MIN_SD**2)
            )
        return float(population.mean[0]), float(population.sd[0]), estimates

    def compute_true_scores(self, traits: Floats) -> Scores:
        """`traits` is (traits, simulees). The true raw score is the expected one."""
        points = self._scorer.points.copy()
        points[:, [WRONG]] += self._blank_proportions * (points[:, [BLANK]] - points[:, [WRONG]])
        expected = np.empty(traits.shape[1])
        for part in np.array_split(np.arange(len(expected)), len(points) // 20 + 1):
            probabilities = compute_response_probabilities(self.parameters, traits[:, part])
            expected[part] = np.einsum(
                "ir,rin,in->n",
                points[:, : len(probabilities)],
                probabilities,
                self._is_presented[:, part],
            )
        scores = {"score": expected + self._offsets, "proficiency": traits[-1]}
        if self._scale:
            scores["scale_score"] = self._scale.to_scale_scores(traits[-1])
        return scores

    def draw_scores(self, traits: Floats, rng: np.random.Generator) -> Scores:
        """Draw one administration, and score it as the job does."""
        responses = draw_responses(self.parameters, traits, rng)
        if self._blank_proportions.any():
            is_blank = rng.random(responses.shape, np.float32) < self._blank_proportions
            responses[is_blank & (responses == WRONG)] = BLANK
        codes = DenseCodeMatrix(responses * self._is_presented)
        modeled = codes.sum_by_examinee(self._scorer.points)
        total = np.rint((modeled + self._offsets) * self._denominator) / self._denominator
        return {"score": total} | self._scorer.compute_scores(
            ResponseData.from_responses(codes), RawScores(modeled, total), self._scale, ()
        )
