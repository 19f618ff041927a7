"""One trait's nodes, tabulated on its grid.

An examinee's log-likelihood is the sum of log P(category 0) over the administered nodes, and of
the log-odds of the observed categories. For linear nodes, those are θ·Σ a·x and a constant.
"""

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers, Precision
from examlens.psychometrics.families.family import SLOPE, compute_log_lowest
from examlens.psychometrics.models.parameters import Parameters

Rows = Integers | slice
ALL: Rows = slice(None)


class TraitTables:
    def __init__(
        self,
        parameters: Parameters,
        trait: int,
        theta: Floats,
        log_priors: list[Floats],
        dtype: Precision,
    ) -> None:
        """Tabulate `trait` at `theta`. Each group's `log_priors` is added to its likelihoods."""
        self.design = design = parameters.layout.designs[trait]
        self.theta, self.log_priors, self.dtype = theta, log_priors, dtype
        self.log_lowest = np.zeros((design.item_count, len(theta)))
        self.log_odds = np.empty((len(design.indicator_items), len(theta)))
        self.slopes = np.zeros(design.item_count, dtype=dtype)
        for nodes, values in parameters.iter_sets(trait):
            odds = nodes.family.compute_log_odds(values, theta)
            self.log_lowest[nodes.items] = compute_log_lowest(odds)
            if nodes.family.is_linear:
                self.slopes[nodes.items] = values[:, SLOPE]
            else:
                self.log_odds[design.get_indicator_slice(nodes)] = odds.reshape(-1, len(theta))
        self._all_items_cache: dict[tuple[int, bool], Floats] = {}

    def compute_uniform_constant(self, items: Rows, group: int) -> Floats:
        """Compute the log prior plus the log-likelihood of category 0 on all of `items`."""
        constant: Floats = self.log_priors[group] + self.log_lowest[items].sum(axis=0)
        return constant

    def stack_features(self, items: Rows, indicators: Rows, group: int, *, uniform: bool) -> Floats:
        """Build (points, features) for: indicators, administered nodes, Σ a·x, and 1.

        If all examinees have the same nodes (`uniform`), those are included in the constant.
        """
        has_all_items = isinstance(items, slice)
        if has_all_items and (group, uniform) in self._all_items_cache:
            return self._all_items_cache[group, uniform]
        lowest, constant = self.log_lowest[items], self.log_priors[group]
        if uniform:
            lowest, constant = lowest[:0], self.compute_uniform_constant(items, group)
        rows = [self.log_odds[indicators], lowest, self.theta, constant]
        table = np.vstack(rows).T.astype(self.dtype, order="C")
        if has_all_items:
            self._all_items_cache[group, uniform] = table
        return table
