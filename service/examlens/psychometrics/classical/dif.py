"""Differential item functioning: Mantel–Haenszel, and for partial credit, Mantel's test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc

from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.data.contingency import Contingency, sum_by_index

# The standardized mean differences from which NAEP classifies DIF as moderate, and as large.
MODERATE_SMD, LARGE_SMD = 0.17, 0.25

_MAX_KEYS_PER_ENTRY = 2

EtsClass = Literal["A", "B", "C"]


@dataclass(frozen=True)
class Moments:
    """The count, sum and sum of squares of one group's values, by stratum."""

    n: Floats
    total: Floats
    squares: Floats


@dataclass(frozen=True)
class Comparison:
    """A focal group and the reference group, in every stratum of every item that holds both."""

    item_count: int
    item: Integers  # (strata,)
    reference: Moments
    focal: Moments

    def sum_by_item(self, values: Floats) -> Floats:
        return sum_by_index(self.item, values, self.item_count)

    def compute_unmatched_error(self) -> Floats:
        """Compute the error of the groups' mean difference, in SDs. Matching reduces it."""
        reference, focal = self.sum_by_item(self.reference.n), self.sum_by_item(self.focal.n)
        return np.sqrt(safe_divide(reference + focal, reference * focal))


def iter_comparisons(
    cells: CodeMatrix,
    value: Floats,
    *,
    stratum: Integers,
    group: Integers,
    groups: int,
    restratify: Callable[[Integers, Integers, Integers], Integers] | None = None,
) -> Iterator[Comparison]:
    """Compare groups 1, 2, … with group 0. Examinees of group `groups` are excluded.

    `value` is (items, codes); `stratum` and `group` are (examinees,). From arrays of item, code
    and stratum, `restratify` gives the strata to use instead.
    """
    items, code_count = value.shape
    strata = int(stratum.max()) + 1
    group_stratum = group.astype(np.intp) * strata + stratum
    contingency = Contingency.from_codes(cells, code_count, group_stratum, (groups + 1) * strata)
    member, level = np.divmod(contingency.group, strata)
    if restratify and len(level):
        level = restratify(contingency.item, contingency.code, level)
        strata = int(level.max()) + 1
    index = contingency.item * strata + level
    keys = np.arange(items * strata)
    if len(keys) > _MAX_KEYS_PER_ENTRY * len(index):  # most are empty, as in an item pool
        keys, index = np.unique(index, return_inverse=True)
    credit = value[contingency.item, contingency.code]

    def compute_moments(group_index: int) -> Floats:
        """Return a row for each field of `Moments`, with a column for each of `keys`."""
        entry_indices = np.flatnonzero(member == group_index)
        counts, values = contingency.examinees[entry_indices], credit[entry_indices]
        powers = counts, counts * values, counts * values**2
        return np.array([sum_by_index(index[entry_indices], terms, len(keys)) for terms in powers])

    reference = compute_moments(0)
    for focal in map(compute_moments, range(1, groups)):
        common = np.flatnonzero((reference[0] > 0) & (focal[0] > 0))
        yield Comparison(
            items,
            keys[common] // strata,
            Moments(*reference.take(common, axis=1)),
            Moments(*focal.take(common, axis=1)),
        )


def compute_mantel(pair: Comparison) -> tuple[Floats, Floats]:
    """Compute the standardized mean difference, and the p-value of Mantel's (1963) χ².

    The difference is focal less reference, with strata weighted as in the focal group, in pooled
    SDs of the two groups.
    """
    reference, focal = pair.reference, pair.focal
    n = reference.n + focal.n
    total = reference.total + focal.total
    stratum_variance = ((reference.squares + focal.squares) / n - (total / n) ** 2).round(12)
    variance = pair.sum_by_item(reference.n * focal.n / (n - 1) * stratum_variance)
    chi2 = safe_divide(pair.sum_by_item(focal.total - focal.n * total / n) ** 2, variance)
    difference = pair.sum_by_item(focal.total - focal.n * reference.total / reference.n)
    within = sum(
        pair.sum_by_item(moments.squares)
        - safe_divide(pair.sum_by_item(moments.total) ** 2, pair.sum_by_item(moments.n))
        for moments in (reference, focal)
    )
    sd = np.sqrt(safe_divide(np.maximum(within, 0), pair.sum_by_item(n) - 2).round(12))
    return safe_divide(difference, pair.sum_by_item(focal.n) * sd), chdtrc(1, chi2)


def compute_mantel_haenszel(pair: Comparison) -> tuple[Floats, Floats, Floats]:
    """Compute Δ, its error and p for binary values. Δ < 0 if the focal group has fewer 1s.

    Δ is the common odds ratio of Mantel and Haenszel (1959), on the ETS scale of −2.35 times its
    log. In a stratum, a and b of the reference group have 1 and 0, as do c and d of the focal one.
    """
    a, c = pair.reference.total, pair.focal.total
    b, d = pair.reference.n - a, pair.focal.n - c
    n = a + b + c + d
    reference_terms, focal_terms = a * d / n, b * c / n
    agree = (a + d) / n
    r, s = pair.sum_by_item(reference_terms), pair.sum_by_item(focal_terms)
    informative = r + s > 0
    # If one group never has the outcome, a correction of 0.5 keeps the odds ratio finite.
    padding = 0.25 * ((r == 0) | (s == 0))
    r, s = r + padding, s + padding
    variance = (  # Robins, Breslow and Greenland (1986)
        (pair.sum_by_item(agree * reference_terms) + padding) / r**2
        + pair.sum_by_item(agree * focal_terms + (1 - agree) * reference_terms) / (r * s)
        + (pair.sum_by_item((1 - agree) * focal_terms) + padding) / s**2
    ) / 2
    difference = np.abs(pair.sum_by_item(a - (a + b) * (a + c) / n))
    stratum_variance = (a + b) * (c + d) * (a + c) * (b + d) / (n**2 * (n - 1))
    chi2 = safe_divide(np.maximum(difference - 0.5, 0) ** 2, pair.sum_by_item(stratum_variance))
    delta = np.where(informative, -2.35 * np.log(r / s), np.nan)
    return delta, 2.35 * np.sqrt(variance), chdtrc(1, chi2)


def classify_delta(delta: float, delta_se: float, p_value: float) -> EtsClass:
    if abs(delta) < 1 or p_value >= 0.05:
        return "A"
    return "C" if abs(delta) >= 1.5 and abs(delta) - 1 > 1.645 * delta_se else "B"


def classify_smd(smd: float, p_value: float) -> EtsClass:
    if abs(smd) < MODERATE_SMD or p_value >= 0.05:
        return "A"
    return "C" if abs(smd) > LARGE_SMD else "B"
