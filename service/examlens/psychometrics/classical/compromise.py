"""Finds the groups of examinees whose credit on reused items exceeds what their proficiency
predicts.

Examinees are matched on the proficiency estimated from all items. That is a nearly sufficient
statistic, so a group's ability does not bias its residuals. Matching on the new items alone would:
regression to the mean underpredicts an able group.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # loads `scipy.stats`, which is slow to import, at its first use
from scipy.special import chdtrc, expit, logit, ndtr, ndtri, rel_entr, stdtr

from examlens.psychometrics.data.arrays import Bools, Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix

MIN_NEW_ITEMS = 5  # for the contrast of reused and new items
MIN_EFFECT = 0.01  # in credit per reused item
_MAX_NEW_PROPORTION_FOR_SCAN = 0.2
_MAX_RESIDUAL_Z = 3.0  # limits the influence of one examinee on a group
_MIN_GROUPS_FOR_DISPERSION = 8
_MAD_EFFICIENCY = 0.37  # of the median absolute deviation, relative to the SD
_STRATUM_SIZE, _MIN_STRATA, _MAX_STRATA = 50, 3, 40
_MAX_ROUNDS = 4
_ITEM_FALSE_DISCOVERY_RATE = 0.01
_MIN_POOLED_ITEM_Z = 1.0  # a group's z on an item that is significant in all flagged groups
_EPSILON = 1e-9


@dataclass(frozen=True)
class ScreenInput:
    codes: CodeMatrix
    credits: Floats  # (items, codes), from 0 to 1; 0 for code 0
    slopes: Floats  # (items,): the change in the logit of the credit per unit of proficiency
    reused_mask: Bools  # (items,)
    proficiency: Floats  # (examinees,)
    groups: Integers  # (examinees,): an index below `group_count`, or -1 if not tested
    group_count: int


@dataclass(frozen=True)
class GroupResults:
    """One value per group."""

    p_values: Floats  # not corrected for the number of groups
    effects: Floats  # credit per reused item, above the prediction from the other items
    flagged: Bools
    item_indices: dict[int, Integers]  # by flagged group


@dataclass(frozen=True)
class _ItemSums:
    """Sums over a group's examinees, (items,)."""

    count: Floats
    observed: Floats
    expected: Floats
    variance: Floats

    def compute_z(self, expected: Floats) -> Floats:
        """Compute the signed root deviance, which is nearly normal even for a small count."""
        expected = expected.clip(_EPSILON, np.maximum(self.count - _EPSILON, _EPSILON))
        missed = np.maximum(self.count - self.observed, 0)
        deviance = 2 * (
            rel_entr(self.observed, expected)
            + rel_entr(missed, np.maximum(self.count - expected, _EPSILON))
        )
        z = np.sign(self.observed - expected) * np.sqrt(deviance.clip(0) / self.dispersion)
        return np.asarray(np.where(self.count > 0, z, 0))

    @property
    def proportion(self) -> Floats:
        return safe_divide(self.expected, self.count, 0.5).clip(1e-6, 1 - 1e-6)

    @property
    def dispersion(self) -> Floats:
        """The variance over that of a binomial count with the same mean."""
        binomial_variance = self.count * self.proportion * (1 - self.proportion)
        return safe_divide(self.variance, binomial_variance, 1).clip(0.05, 1)

    def predict_from(self, baseline_mask: Bools, slopes: Floats) -> Floats:
        """Shift `expected` to the proficiency that the items in `baseline_mask` imply."""
        sensitivity = (slopes * self.variance)[baseline_mask].sum()
        residual = (self.observed - self.expected)[baseline_mask].sum()
        shift = residual / sensitivity if sensitivity > _EPSILON else 0.0
        return np.asarray(
            self.count * expit(logit(self.proportion) + slopes * self.dispersion * shift)
        )


def screen_groups(data: ScreenInput, significance_level: float) -> GroupResults:
    """Flag each group with a p-value up to `significance_level` and an effect of `MIN_EFFECT`.

    Flagged groups leave the reference, and all groups are retested until the set is stable.
    """
    stratum_count = int(np.clip(len(data.groups) // _STRATUM_SIZE, _MIN_STRATA, _MAX_STRATA))
    bounds = np.quantile(data.proficiency, np.arange(1, stratum_count) / stratum_count)
    strata = np.searchsorted(bounds, data.proficiency)
    flagged = np.zeros(data.group_count, dtype=bool)
    for _ in range(_MAX_ROUNDS):
        results = _Comparison(data, strata, stratum_count, ~flagged).test(significance_level)
        if (results.flagged == flagged).all():
            break
        flagged = results.flagged
    return results


class _Comparison:
    """Compares every group with the groups in `reference_mask`."""

    def __init__(
        self, data: ScreenInput, strata: Integers, stratum_count: int, reference_mask: Bools
    ) -> None:
        self._data, self._strata, self._reference_mask = data, strata, reference_mask
        self._stratum_count = stratum_count
        self._is_reference = np.append(reference_mask, True)[data.groups]
        counts = data.codes.count_by_group(
            data.credits.shape[1], strata, stratum_count, self._is_reference.astype(float)
        )
        # Each stratum gets one pseudo-observation with the item's overall distribution.
        totals = counts.sum(axis=2, keepdims=True)
        counts = counts + safe_divide(totals, totals.sum(axis=1, keepdims=True), 0)
        proportions = safe_divide(counts, counts.sum(axis=1, keepdims=True), 0)
        self._means = np.einsum("ic,ics->is", data.credits, proportions)
        squares = np.einsum("ic,ics->is", data.credits**2, proportions)
        self._variances = np.maximum(squares - self._means**2, 0)
        self._is_comparable = totals.sum(axis=(1, 2)) > 0
        new_count = np.count_nonzero(~data.reused_mask)
        self._has_contrast = new_count >= MIN_NEW_ITEMS
        self._has_scan = not self._has_contrast or (
            new_count < _MAX_NEW_PROPORTION_FOR_SCAN * len(data.reused_mask)
        )

    def test(self, significance_level: float) -> GroupResults:
        data = self._data
        members = _split_indices(data.groups, data.group_count)
        effects, statistics, item_counts = np.zeros((3, data.group_count))
        scan_effects = np.zeros(data.group_count)
        for group, indices in enumerate(members):
            sums = self._sum_items(indices)
            if self._has_contrast:
                effects[group] = self._compute_effect(sums, use_scan=False)
            if self._has_scan:
                scan_effects[group] = self._compute_effect(sums, use_scan=True)
                z = sums.compute_z(sums.expected)[data.reused_mask]
                statistics[group] = np.square(z.clip(0)).sum()
                item_counts[group] = np.count_nonzero(sums.count[data.reused_mask])
        p_values = self._test_contrast() if self._has_contrast else np.full(len(effects), np.inf)
        uses_scan = np.zeros(data.group_count, dtype=bool)
        if self._has_scan:
            scan_p_values = _test_scan(statistics, item_counts, self._reference_mask)
            uses_scan = scan_p_values < p_values
            p_values = np.minimum(p_values, scan_p_values) * (1 + self._has_contrast)
            effects = np.where(uses_scan, scan_effects, effects)
        flagged = (p_values <= significance_level) & (effects >= MIN_EFFECT)
        if flagged.all():  # every excess is relative, so one group must remain as the reference
            flagged[effects.argmin()] = False
        flagged_groups = np.flatnonzero(flagged).tolist()
        z_by_group = {}
        for group in flagged_groups:
            sums = self._sum_items(members[group])
            z = sums.compute_z(self._predict(sums, use_scan=bool(uses_scan[group])))
            z_by_group[group] = np.where(data.reused_mask & (sums.count > 0), z, np.nan)
        return GroupResults(p_values.clip(0, 1), effects, flagged, _select_items(z_by_group))

    def _sum_items(self, examinee_indices: Integers) -> _ItemSums:
        data = self._data
        counts = data.codes.take(examinee_indices).count_by_group(
            data.credits.shape[1], self._strata[examinee_indices], self._stratum_count
        )
        counts = counts * self._is_comparable[:, None, None]
        by_stratum = counts.sum(axis=1)
        return _ItemSums(
            count=by_stratum.sum(axis=1),
            observed=np.einsum("ic,ics->i", data.credits, counts),
            expected=(by_stratum * self._means).sum(axis=1),
            variance=(by_stratum * self._variances).sum(axis=1),
        )

    def _predict(self, sums: _ItemSums, *, use_scan: bool) -> Floats:
        """Predict from the new items, and with `use_scan` also from those without an excess."""
        baseline_mask = ~self._data.reused_mask
        if use_scan:
            baseline_mask |= ~_find_significant(sums.compute_z(sums.expected))
        return sums.predict_from(baseline_mask, self._data.slopes)

    def _compute_effect(self, sums: _ItemSums, *, use_scan: bool) -> float:
        reused_mask = self._data.reused_mask
        excess = (sums.observed - self._predict(sums, use_scan=use_scan))[reused_mask].sum()
        return float(excess / max(float(sums.count[reused_mask].sum()), 1))

    def _test_contrast(self) -> Floats:
        """Test each group's mean contrast of reused and new items against the median group's."""
        data = self._data
        contrasts, variances = self._compute_contrasts()
        variances = variances * (
            np.square(contrasts[self._is_reference]).sum()
            / max(variances[self._is_reference].sum(), _EPSILON)
        )
        limits = _MAX_RESIDUAL_Z * np.sqrt(variances)
        sums, totals = (
            np.bincount(data.groups + 1, values, data.group_count + 1)[1:]
            for values in (contrasts.clip(-limits, limits), variances)
        )
        p_values, is_tested = np.ones(data.group_count), totals > _EPSILON
        if (reference_mask := self._reference_mask[is_tested]).any():
            totals = totals[is_tested]
            means = sums[is_tested] / totals
            p_values[is_tested] = _compare_with_median(means, 1 / totals, reference_mask)
        return p_values

    def _compute_contrasts(self) -> tuple[Floats, Floats]:
        """Compute each examinee's contrast, which is orthogonal to proficiency, and its
        variance."""
        data = self._data
        # The residual, the variance and the sensitivity to proficiency, on reused and new items.
        sums = np.zeros((3, 2, len(data.groups)))
        is_presented = (np.arange(data.credits.shape[1]) > 0) * self._is_comparable[:, None]
        for stratum, indices in enumerate(_split_indices(self._strata, self._stratum_count)):
            if not len(indices):
                continue
            codes, variance = data.codes.take(indices), self._variances[:, [stratum]]
            residual = data.credits - self._means[:, [stratum]]
            for row, table in enumerate((residual, variance, variance * data.slopes[:, None])):
                for column, mask in enumerate((data.reused_mask, ~data.reused_mask)):
                    masked_table = table * is_presented * mask[:, None]
                    sums[row, column, indices] = codes.sum_by_examinee(masked_table)
        residuals, variances, sensitivities = sums
        weights = safe_divide(sensitivities[::-1], sensitivities.sum(axis=0), 0)
        contrasts = weights[0] * residuals[0] - weights[1] * residuals[1]
        return contrasts, (weights**2 * variances).sum(axis=0)


def _split_indices(labels: Integers, label_count: int) -> list[Integers]:
    """Return the indices of each label from 0 to `label_count` - 1."""
    order = np.argsort(labels, kind="stable")
    return [*np.split(order, np.searchsorted(labels[order], np.arange(label_count)))[1:]]


def _compare_with_median(means: Floats, variances: Floats, reference_mask: Bools) -> Floats:
    """Compute the p-value of each mean's excess over the median of those in `reference_mask`.

    Honest groups differ too, such as by curriculum. That between-group variance is the least that
    makes the reference groups' median |z| that of a normal distribution. Its error is allowed
    for by Student's t, with Satterthwaite's degrees of freedom.
    """
    differences = means - np.median(means[reference_mask])
    reference_count = np.count_nonzero(reference_mask)
    between_variance = 0.0
    if reference_count >= _MIN_GROUPS_FOR_DISPERSION:
        excess = (differences / ndtri(0.75)) ** 2 - variances
        between_variance = max(float(np.median(excess[reference_mask])), 0)
    variances = variances + between_variance
    degrees = _MAD_EFFICIENCY * reference_count / (between_variance / variances).clip(1e-3) ** 2
    sds = np.sqrt(variances)
    precision = (1 / sds[reference_mask]).sum()
    median_variance = np.pi / 2 * reference_count / precision**2
    covariances = reference_mask * sds / precision
    statistics = differences / np.sqrt(variances + median_variance - 2 * covariances)
    return np.asarray(stdtr(degrees, -statistics))


def _test_scan(statistics: Floats, item_counts: Floats, reference_mask: Bools) -> Floats:
    """Test sums of squared positive z, whose null distribution is a binomial mixture of χ²."""
    if np.count_nonzero(reference_mask) >= _MIN_GROUPS_FOR_DISPERSION:
        ratios = safe_divide(statistics, item_counts / 2, 1)
        statistics = statistics / max(float(np.median(ratios[reference_mask])), 1)
    p_values = np.ones(len(statistics))
    for item_count in np.unique(item_counts[item_counts > 0]).astype(int):
        mask, degrees = item_counts == item_count, np.arange(1, item_count + 1)
        weights = scipy.stats.binom.pmf(degrees, item_count, 0.5)
        p_values[mask] = chdtrc(degrees, statistics[mask, None]) @ weights
    return p_values


def _find_significant(z: Floats) -> Bools:
    """Mask the positive `z` that are significant by Benjamini and Hochberg. NaN is not tested."""
    p_values = ndtr(-z)
    ordered = np.sort(p_values[~np.isnan(z)])
    limits = _ITEM_FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)
    return np.asarray(p_values <= ordered[ordered <= limits].max(initial=-1))


def _select_items(z_by_group: dict[int, Floats]) -> dict[int, Integers]:
    """Select the items that are significant in a group, or in all flagged groups together."""
    if not z_by_group:
        return {}
    table = np.array(list(z_by_group.values()))
    counts = np.count_nonzero(~np.isnan(table), axis=0)
    pooled_mask = _find_significant(safe_divide(np.nansum(table, axis=0), np.sqrt(counts), np.nan))
    return {
        group: np.flatnonzero(_find_significant(z) | (pooled_mask & (z >= _MIN_POOLED_ITEM_Z)))
        for group, z in z_by_group.items()
    }
