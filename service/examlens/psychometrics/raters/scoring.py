"""Expected a posteriori scores from ratings and other responses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import SCORING_SPACING, Grid
from examlens.psychometrics.raters.model import PROFICIENCY, RaterEffects, RatingLoad
from examlens.psychometrics.raters.posterior import FacetQuadrature, RatedData
from examlens.psychometrics.raters.ratings import Ratings
from examlens.psychometrics.scoring.classification import Classification
from examlens.psychometrics.scoring.eap import compute_eap_scores
from examlens.psychometrics.scoring.estimator import DECIMALS, Estimator, TraitScores

_MIN_SD = 1e-6


@dataclass(frozen=True)
class RatedResponses:
    """The ratings of the examinees to be scored. Their values are categories."""

    ratings: Ratings
    effects: RaterEffects


class FacetEap(Estimator):
    def __init__(
        self,
        parameters: Parameters,
        grids: list[Grid],
        responses: RatedResponses,
        *,
        rated: Parameters,
        load: RatingLoad,
    ) -> None:
        """`rated` has the nodes with raters. It and `load` come from the calibration, so that the
        grids do not depend on which examinees are scored together."""
        self.parameters, self._responses = parameters, responses
        self._grids = load.refine_grids(grids, rated, responses.effects.script_sd, SCORING_SPACING)

    def compute_scores(
        self, response_data: ResponseData, raw_scores: Floats, cuts: Sequence[float]
    ) -> TraitScores:
        data = RatedData(response_data, self._responses.ratings, self.parameters)
        effects = self._responses.effects
        quadrature = FacetQuadrature(self.parameters, effects, data, self._grids, np.float64)
        scores = compute_eap_scores(quadrature, response_data, self.parameters, cuts)
        if not effects.subset_sd:
            return scores
        sds = scores.sd.copy()
        sds[PROFICIENCY] = np.hypot(sds[PROFICIENCY], effects.subset_sd).round(DECIMALS)
        distances = scores.mean[PROFICIENCY] - np.array(cuts, dtype=float)[:, None]
        return TraitScores(scores.mean, sds, ndtr(distances / sds[PROFICIENCY]))


def classify_posteriors(means: Floats, sds: Floats, cut: float) -> Classification:
    """Classify normal posteriors of proficiency by whether their `means` reach `cut`."""
    sds = sds.clip(_MIN_SD)
    passes, true_pass_probabilities = means >= cut, ndtr((means - cut) / sds)
    # Given θ, a second estimate has the mean μ + ρ(θ − μ) and the variance ρ·sd², where ρ is the
    # reliability. Its distribution given the first follows by averaging over the posterior.
    reliabilities = (1 - sds**2 / (means.var() + np.mean(sds**2))).clip(_MIN_SD)
    second_means = means.mean() + reliabilities * (means - means.mean())
    second_sds = sds * np.sqrt(reliabilities * (1 + reliabilities))
    second_passes = ndtr((second_means - cut) / second_sds)
    densities = np.exp(-(((means - cut) / sds) ** 2).clip(max=1000) / 2) / sds
    return Classification(
        false_pass=float(np.mean(passes * (1 - true_pass_probabilities))),
        false_fail=float(np.mean(~passes * true_pass_probabilities)),
        consistency=float(np.mean(np.where(passes, second_passes, 1 - second_passes))),
        pass_share=float(passes.mean()),
        error_variance=float(np.average(sds**2, weights=densities)),
    )
