"""Plans the disclosure of a table's statistics together, since some are sums of others."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from examlens.analysis.groups.rare_items import SectionRareItems
from examlens.analysis.groups.sums import GroupSums, Statistic
from examlens.analysis.groups.withholding import (
    MIN_COMPARISON_GROUP_COUNT,
    Disclosure,
    find_small_counts,
    is_exposed_by_total,
    plan_disclosure,
)
from examlens.psychometrics.data.arrays import Bools, Integers


class DisclosurePlan:
    """No statistic, and no difference of statistics, is about fewer than `min_size` examinees."""

    def __init__(
        self,
        sums: GroupSums,
        rare_items: Mapping[str, SectionRareItems],
        min_size: int,
        *,
        separate: bool = False,
    ) -> None:
        """Set `separate` if each group receives only its row and the total, which then must not
        determine another group's row."""
        self._sums, self._min_size = sums, min_size
        present_counts = sums.statistics["score",].count
        needs_comparison = separate and np.count_nonzero(present_counts) > 1
        min_group_count = MIN_COMPARISON_GROUP_COUNT if needs_comparison else 1
        self._plan = partial(plan_disclosure, min_size=min_size, min_group_count=min_group_count)
        self.overall = self._plan(present_counts)
        # The groups for which all exam-wide scores, and all topics, are withheld.
        self._score_mask = self.overall.withheld_mask.copy()
        self._topic_mask = self.overall.withheld_mask.copy()
        # Whether the totals of those statistics must exclude the withheld groups.
        self._is_score_exposed = self._is_topic_exposed = False
        self._scored_items: dict[int, Disclosure] = {}
        for name, section_items in rare_items.items():
            self._plan_section(sums.statistics["sections", name, "score"].count, section_items)

    def plan_independent(self, counts: Integers) -> Disclosure:
        """Withhold by `counts`: a large group may have few values, as in an elective."""
        return self._plan(counts, initial_mask=self.overall.withheld_mask)

    def plan_item(self, item_index: int) -> Disclosure:
        """An unscored item is in no sum."""
        disclosure = self._scored_items.get(item_index)
        return disclosure or self.plan_independent(self._sums.item_counts[item_index])

    def plan_mean(self, statistic: Statistic) -> Disclosure:
        kind, counts = statistic[0], self._sums.statistics[statistic].count
        if kind in ("sections", "pass_rate"):
            return self.plan_independent(counts)
        terms = self._sums.composites[statistic[1]] if kind == "composites" else None
        if kind == "topics" or (terms and terms.has_topic):
            mask, is_exposed = self._topic_mask, self._is_topic_exposed
        else:
            mask, is_exposed = self._score_mask, self._is_score_exposed
        if terms and self._min_size > 1 and terms.incomplete_counts.any():
            mask = mask | self._is_small(counts) | self._find_separable(terms.incomplete_counts)
            is_exposed |= bool(terms.incomplete_counts[mask].any())
        return self._plan(counts, initial_mask=mask, exclude_withheld=is_exposed)

    def _plan_section(self, counts: Integers, rare_items: SectionRareItems) -> None:
        """Withhold what would reveal the section's withheld means, or its rare items."""
        # The whole exam minus the other sections gives this one, as can topics and composites.
        section_mask = self.plan_independent(counts).withheld_mask
        self._score_mask |= section_mask
        self._is_score_exposed |= is_exposed_by_total(counts[section_mask], self._min_size)

        # The section minus its other items gives the rare ones, and so does a topic.
        whole, item_counts = rare_items.whole, self._sums.item_counts
        item_mask = section_mask | self._is_small(whole.examinee_counts)
        self._topic_mask |= section_mask
        for stratum in rare_items.strata:
            has_common_item = (item_counts[stratum.item_indices] >= self._min_size).any(axis=0)
            is_masked_by_common_item = item_mask & has_common_item
            self._topic_mask |= self._is_small(stratum.examinee_counts) & ~is_masked_by_common_item

        # The items' totals cover the withheld groups all or none, because the section's total minus
        # those that do gives the rest. With rare items, they could be differenced against sections.
        is_exposed = bool(whole.examinee_counts.any()) or any(
            is_exposed_by_total(item_counts[index, section_mask], self._min_size)
            for index in whole.item_indices
        )
        self._is_topic_exposed |= is_exposed or self._is_score_exposed
        for index in whole.item_indices:
            self._scored_items[index] = self._plan(
                item_counts[index], initial_mask=item_mask, exclude_withheld=is_exposed
            )

    def _find_separable(self, incomplete_counts: Integers) -> Bools:
        """Mask the groups in which a composite and its terms separate a few examinees.

        They give the sum of the examinees who lack a term. That exposes those if they are few, and
        the others who were presented their items if those are few.
        """
        counts = self._sums.item_counts[list(self._scored_items)]
        has_few_others = ((counts > 0) & (counts < incomplete_counts + self._min_size)).any(axis=0)
        return self._is_small(incomplete_counts) | ((incomplete_counts > 0) & has_few_others)

    def _is_small(self, counts: Integers) -> Bools:
        return find_small_counts(counts, self._min_size)
