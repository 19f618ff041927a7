"""Model selection by BIC, to decide whether an exam needs lower asymptotes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import Model

SAMPLE_PER_ITEM = 10_000  # a larger cohort is sampled down to between this and twice as many


@dataclass(frozen=True)
class BicComparison:
    """Two models by the Bayesian information criterion (Schwarz, 1978)."""

    best: Calibration
    margin: float  # how much lower its BIC is
    examinee_count: int  # in the sample on which they were compared


def compare_by_bic(
    response_data: ResponseData,
    models: list[Model],
    fit: Callable[[ResponseData, Model], Calibration],
) -> BicComparison:
    sample = response_data.subsample(
        int(np.median(response_data.presented_counts)) // SAMPLE_PER_ITEM
    )

    def compute_bic(fitted: Calibration) -> float:
        return math.log(sample.size) * fitted.parameter_count - 2 * fitted.log_likelihood

    best, second_best = sorted((fit(sample, model) for model in models), key=compute_bic)
    return BicComparison(best, compute_bic(second_best) - compute_bic(best), sample.size)
