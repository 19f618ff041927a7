"""A cheap local approximation of a large cohort's objective, from a sample of its examinees.

The cohort's expected counts are computed at one point. A sample then estimates only how they change
from there (Chen, Zhu, Teh and Zhang 2018), so a step to the maximum is nearly exact.
"""

from dataclasses import dataclass, replace

from examlens.psychometrics.estimation.objective import Objective, ObjectiveState
from examlens.psychometrics.likelihood.expectation import (
    ExpectedCounts,
    compute_complete_log_likelihood,
    compute_expected_counts,
    sum_linear_constants,
)
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import Grid


@dataclass(frozen=True)
class SurrogateObjective(Objective):
    """Has the value, gradient and complete-data information of the objective at its center."""

    sample: ResponseData
    grids: list[Grid]
    offset: ExpectedCounts  # at the center: the cohort's counts minus the sample's, scaled up

    @classmethod
    def from_state(
        cls, objective: Objective, sample: ResponseData, center: ObjectiveState
    ) -> SurrogateObjective:
        assert center.derivatives.counts is not None
        quadrature = Quadrature(center.parameters, center.grids, objective.dtype)
        offset = center.derivatives.counts.add_scaled(
            compute_expected_counts(quadrature, sample, by_point=False),
            -objective.response_data.size / sample.size,
        )
        surrogate = cls(
            objective.response_data, objective.constraints, sample, center.grids, offset
        )
        constant = offset.log_likelihood - surrogate._evaluate_offset(quadrature)
        return replace(surrogate, offset=replace(offset, log_likelihood=constant))

    @property
    def _scale(self) -> float:
        return self.response_data.size / self.sample.size

    def build_grids(self, parameters: Parameters) -> list[Grid]:
        return self.grids

    def _compute_counts(self, quadrature: Quadrature) -> ExpectedCounts:
        sample_counts = compute_expected_counts(quadrature, self.sample, by_point=False)
        counts = self.offset.add_scaled(sample_counts, self._scale)
        log_likelihood = counts.log_likelihood + self._evaluate_offset(quadrature)
        return replace(counts, log_likelihood=log_likelihood)

    def _evaluate_offset(self, quadrature: Quadrature) -> float:
        """Compute the complete-data log-likelihood of `offset`."""
        return (
            compute_complete_log_likelihood(quadrature, self.offset)
            + sum_linear_constants(quadrature, self.response_data)
            - self._scale * sum_linear_constants(quadrature, self.sample)
        )
