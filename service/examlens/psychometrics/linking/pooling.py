"""Pools two sittings' estimates of one node by their precision.

Each log-likelihood is approximated by a quadratic, so the pool needs no earlier responses.
"""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.psychometrics.families.family import SLOPE, Family
from examlens.psychometrics.linking.drift import VARIANCE_INFLATION
from examlens.psychometrics.models.priors import (
    COMMON_SLOPE_SD,
    DEFAULT_CHOICE_COUNT,
    AsymptotePrior,
)

_INTERCEPT_PRIOR_SD = 5  # only keeps the information matrix invertible


@dataclass(frozen=True)
class NodeEstimate:
    values: Floats  # in slope–intercept form
    information: Floats
    gradient: Floats | float = 0.0  # of the log-likelihood at `values`


@dataclass(frozen=True)
class NodePooler:
    family: Family
    common_slope: bool  # if true, the slope is the model's and is never changed

    def pool_estimates(self, reference: NodeEstimate, sitting: NodeEstimate) -> NodeEstimate:
        """Take one Newton step on the sum of both log-likelihoods, from `reference`."""
        information = reference.information + sitting.information
        step = self._invert_information(information) @ _compute_gradient(sitting, reference.values)
        values = self.family.adjust_step(reference.values[None], (reference.values + step)[None])[0]
        lower, upper = self.family.get_bounds()
        # An imported value may already lie outside the bounds of estimation.
        lower, upper = np.minimum(lower, reference.values), np.maximum(upper, reference.values)
        return NodeEstimate(values.clip(lower, upper), information)

    def estimate_shift(
        self, values: Floats, information: Floats | None, sitting: NodeEstimate
    ) -> tuple[float, float]:
        """Estimate how much harder the node was in `sitting` than at `values`, in logits.

        Return that and its variance. `information` is that of `values`, or None if they are exact.
        """
        intercepts = self.family.intercepts
        cross_information = sitting.information[intercepts].sum(axis=0)
        shift_information = cross_information[intercepts].sum() + 1e-9
        shift = -_compute_gradient(sitting, values)[intercepts].sum() / shift_information
        variance = 1 / shift_information
        if information is not None:
            derivatives = cross_information / shift_information
            variance += derivatives @ self._invert_information(information) @ derivatives
        return float(shift), float(VARIANCE_INFLATION * variance)

    def compute_errors(self, estimate: NodeEstimate) -> Floats:
        """Compute the standard errors of a, b and c, and then of each step's difficulty."""
        family, values = self.family, estimate.values
        slope = values[SLOPE] if abs(values[SLOPE]) > 1e-9 else 1e-9
        identity = np.eye(family.size)
        # By the delta method, with bₖ = −dₖ/a.
        steps = np.outer(values[family.intercepts] / slope**2, identity[SLOPE])
        steps -= identity[family.intercepts] / slope
        asymptote = np.arange(family.size) == family.asymptote_index
        derivatives = np.vstack([identity[SLOPE], steps.mean(axis=0), asymptote, steps])
        covariance = self._invert_information(estimate.information)
        return np.asarray(np.sqrt(((derivatives @ covariance) * derivatives).sum(axis=1).clip(0)))

    def _invert_information(self, information: Floats) -> Floats:
        """Invert `information` plus weak priors. A common slope has no variance."""
        family = self.family
        precisions = np.full(family.size, _INTERCEPT_PRIOR_SD**-2.0)
        precisions[SLOPE] = COMMON_SLOPE_SD**-2
        if family.asymptote_index is not None:
            prior = AsymptotePrior(np.array([DEFAULT_CHOICE_COUNT], dtype=float))
            (precisions[family.asymptote_index],) = prior.compute_precision()
        is_estimated: Bools = (np.arange(family.size) != SLOPE) | (not self.common_slope)
        both_estimated = np.outer(is_estimated, is_estimated)
        inverse = np.linalg.pinv(information * both_estimated + np.diag(precisions))
        return np.asarray(inverse * both_estimated)


def _compute_gradient(estimate: NodeEstimate, values: Floats) -> Floats:
    return np.asarray(estimate.gradient + estimate.information @ (estimate.values - values))


def pool_link_errors(reference_se: float, sitting_se: float, sitting_weight: float) -> float:
    """Return the link error of a weighted mean of two estimates. The larger contains the smaller.

    Repeating a form therefore lowers each item's own error, but not the error of their mean.
    """
    weight = sitting_weight if sitting_se > reference_se else 1 - sitting_weight
    smaller, larger = sorted((reference_se, sitting_se))
    return float(np.sqrt(smaller**2 + weight**2 * (larger**2 - smaller**2)))
