"""Pools a bank's node with a sitting's, as documents."""

from dataclasses import dataclass

import numpy as np

from examlens.analysis.calibration.documents import build_population
from examlens.core.documents import to_finite
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import SLOPE, Family
from examlens.psychometrics.linking.pooling import NodeEstimate, NodePooler, pool_link_errors
from examlens.psychometrics.linking.precision import compute_unit_information
from examlens.psychometrics.models.layout import NodeSet
from examlens.schemas.calibration import NodeParameters, Population

_MAX_ERROR_INFLATION = 3


@dataclass(frozen=True)
class NodePair:
    """One node in the bank and in a sitting's calibration, with the same categories."""

    pooler: NodePooler
    bank_node: NodeParameters
    sitting_node: NodeParameters
    population: Population
    trait: str
    is_held: bool  # whether `sitting_node` is only a copy of an earlier estimate
    sitting_link: tuple[float, float]  # the sitting's `link_se` and `link_scale_se`

    @property
    def _family(self) -> Family:
        return self.pooler.family

    @property
    def sitting_count(self) -> int:
        """The number of responses that the sitting contributes."""
        if evidence := self.sitting_node.sitting:
            return evidence.examinee_count
        return 0 if self.is_held else self.sitting_node.examinee_count or 0

    def estimate_bank_count(self) -> int | None:
        """Return the bank's sample size, or None if its parameters count as exact."""
        node = self.bank_node
        if node.examinee_count or not node.b_se:
            return node.examinee_count
        sample_size = 10**4  # large enough for the priors to have no effect
        estimate = self._build_estimate(node, sample_size)
        ratio = self.pooler.compute_errors(estimate)[1] / node.b_se
        return round(float(np.clip(sample_size * ratio**2, 1, 10**9)))

    def estimate_drift(self) -> tuple[float, float]:
        """Estimate the change in difficulty, and its standard error."""
        count, slope = self.estimate_bank_count(), self.bank_node.a or 1e-9
        bank = self._build_estimate(self.bank_node, count or 1)
        shift, variance = self.pooler.estimate_shift(
            bank.values, bank.information if count else None, self._build_sitting_estimate()
        )
        link_variance = abs(self.sitting_link[0] ** 2 - (self.bank_node.link_se or 0) ** 2)
        return shift / slope, float(np.sqrt(variance / slope**2 + link_variance))

    def pool(self) -> tuple[NodeParameters, float]:
        """Return the pooled node, and the sitting's weight in it."""
        node, bank_count = self.bank_node, self.estimate_bank_count()
        if not (bank_count and self.sitting_count):
            return node, 0.0
        bank, sitting = self._build_estimate(node, bank_count), self._build_sitting_estimate()
        pooled = self.pooler.pool_estimates(bank, sitting)
        weight = self.sitting_count / (bank_count + self.sitting_count)
        # The information takes the trait as known; a stated error shows how much that omits.
        use_sitting = weight > 0.5 and not self.is_held
        inflation = self._compute_inflation(
            *((self.sitting_node, sitting) if use_sitting else (node, bank))
        )
        a_se, b_se, c_se, *step_errors = map(
            to_finite, inflation * self.pooler.compute_errors(pooled)
        )
        family, values = self._family, pooled.values
        slope = float(values[SLOPE]) if abs(values[SLOPE]) > 1e-9 else 1e-9
        steps = (-(values[family.intercepts] + (node.mean_severity or 0)) / slope).tolist()
        has_asymptote = family.asymptote_index is not None
        link_se, link_scale_se = self.sitting_link
        update = {
            "a": slope,
            "b": sum(steps) / len(steps),
            "c": float(values[family.asymptote_index]) if has_asymptote else 0,
            "b_steps": steps if node.b_steps else None,
            "a_se": node.a_se if self.pooler.common_slope else a_se,
            "b_se": b_se,
            "c_se": c_se if has_asymptote else None,
            "b_steps_se": step_errors if node.b_steps else None,
            "examinee_count": bank_count + self.sitting_count,
            "information": pooled.information.tolist(),
            "link_se": pool_link_errors(node.link_se or 0, link_se, weight),
            "link_scale_se": pool_link_errors(node.link_scale_se or 0, link_scale_se, weight),
        }
        return NodeParameters(**dict(node) | update), weight

    def _compute_inflation(self, node: NodeParameters, estimate: NodeEstimate) -> Floats:
        stated = [node.a_se, node.b_se, node.c_se, *[node.b_se] * self._family.steps]
        errors = self.pooler.compute_errors(estimate)
        errors[3:] = errors[1]  # each step takes the inflation of their mean
        ratios = np.nan_to_num(np.array(stated, dtype=float) / (errors + 1e-12), nan=1)
        return np.asarray(ratios.clip(1, _MAX_ERROR_INFLATION))

    def _build_sitting_estimate(self) -> NodeEstimate:
        node = self.sitting_node
        if node.sitting and len(node.sitting.gradient) == self._family.size:
            values = node.to_slope_intercept(self._family)
            return NodeEstimate(
                values, np.array(node.sitting.information), np.array(node.sitting.gradient)
            )
        return self._build_estimate(node, self.sitting_count)

    def _build_estimate(self, node: NodeParameters, examinee_count: int) -> NodeEstimate:
        """Without a stored information matrix, use that of a sample from the base population."""
        family = self._family
        values = node.to_slope_intercept(family)
        if node.information and list(map(len, node.information)) == [family.size] * family.size:
            return NodeEstimate(values, np.array(node.information))
        population = build_population(self.population, [self.trait], None)
        nodes = NodeSet(0, family, np.zeros(1, dtype=np.intp), slice(None))
        (information,) = compute_unit_information(nodes, values[None], population)
        return NodeEstimate(values, examinee_count * information)
