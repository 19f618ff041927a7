"""The evidence that each option of an item is its key.

A key is chosen often, especially in the top quarter, and correlates with ability, even there. The
four terms are summed as in a conditional logit model of which option is the key (McFadden 1974), so
the difference between two options is roughly the log odds that one is the key and not the other.

If true correlations vary by τ² and one that is measured on n examinees varies by a further 1/n,
the log odds are linear in it with a weight proportional to 1/(τ² + 1/n). So a correlation has
little weight in a small class, where the counts dominate. The constants are rounded from fits on
the tuning exams in docs/verdicts.md; benchmarks/fitted_constants.py refits them by simulation.
"""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.classical.item_statistics import RestMoments
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.data.contingency import sum_by_index

TOP_QUARTER = 0.25
# On the hardest items only a few examinees know the answer, so smaller quantiles are tested too.
TOP_QUANTILES = (0.1, 0.03)


@dataclass(frozen=True)
class CorrelationWeight:
    """The log odds per unit of correlation: 1/(`true_variance` + `sampling_variance`/n)."""

    true_variance: float
    sampling_variance: float


COHORT_WEIGHT = CorrelationWeight(true_variance=0.08, sampling_variance=5)
TOP_QUARTER_WEIGHT = CorrelationWeight(true_variance=0.03, sampling_variance=8)


@dataclass(frozen=True)
class OptionPools:
    """Rows of a `LevelTable`, grouped into options, which are compared within pools."""

    option_index: Integers  # (rows,): each row's option
    pool: Integers  # (options,)
    is_answer: Bools  # (options,): false for a blank, which is not compared
    pool_count: int


@dataclass(frozen=True)
class _OptionMoments:
    """The statistics of each option in a subset of the examinees: (options,)."""

    count: Floats
    pool_count: Floats
    correlation: Floats  # with the rest level; 0 if all or none chose the option

    @classmethod
    def from_table(cls, table: LevelTable, options: OptionPools) -> _OptionMoments:
        moments = RestMoments.from_table(table).merge_rows(options.option_index, len(options.pool))
        pool_count = sum_by_index(options.pool, moments.n * options.is_answer, options.pool_count)
        correlation = moments.compute_point_biserials(
            options.is_answer, options.pool, options.pool_count
        )
        return cls(moments.n, pool_count[options.pool], np.nan_to_num(correlation).round(10))

    @property
    def z(self) -> Floats:
        return self.correlation * np.sqrt(self.pool_count)

    def compute_support(self, weight: CorrelationWeight) -> Floats:
        variance = weight.true_variance + weight.sampling_variance / np.maximum(self.pool_count, 1)
        return 1 / variance * self.correlation + np.log1p(self.count)


@dataclass(frozen=True)
class KeyEvidence:
    """Each field is (options,)."""

    count: Floats
    pool_count: Floats
    correlation: Floats
    top_quarter_count: Floats
    top_quantile_z: Floats  # the maximum z of the correlation over the top quantiles
    support: Floats  # for its being the key; only differences within a pool have a meaning

    @classmethod
    def from_table(cls, table: LevelTable, options: OptionPools) -> KeyEvidence:
        cohort = _OptionMoments.from_table(table, options)
        top_quarter = _OptionMoments.from_table(table.select_top_quantile(TOP_QUARTER), options)
        top_quantiles = [
            _OptionMoments.from_table(table.select_top_quantile(proportion), options)
            for proportion in TOP_QUANTILES
        ]
        return cls(
            count=cohort.count,
            pool_count=cohort.pool_count,
            correlation=cohort.correlation,
            top_quarter_count=top_quarter.count,
            top_quantile_z=np.max([top.z for top in (top_quarter, *top_quantiles)], axis=0),
            support=cohort.compute_support(COHORT_WEIGHT)
            + top_quarter.compute_support(TOP_QUARTER_WEIGHT),
        )
