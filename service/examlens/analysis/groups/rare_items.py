"""Counts the examinees who were presented an item that is rare in their group.

An item is rare in a group if it was presented to some examinees, but to fewer than `min_size`. Its
mean is withheld, but a score's mean minus the other items gives the sum of the rare ones.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from examlens.analysis.groups.sums import ExamineeBatch, GroupSums
from examlens.analysis.groups.withholding import find_small_counts
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.arrays import Integers


@dataclass(frozen=True)
class RareItemCounts:
    """A set of scored items, and each group's number of examinees who had a rare one of them."""

    item_indices: list[int]
    examinee_counts: Integers


@dataclass(frozen=True)
class SectionRareItems:
    whole: RareItemCounts
    # Each has the items with the same topics, which no published score separates.
    strata: list[RareItemCounts]


def count_rare_item_examinees(
    sums: GroupSums,
    min_size: int,
    scheme: Scheme,
    sections: Mapping[str, Sequence[int]],
    iter_batches: Callable[[], Iterable[ExamineeBatch]],
) -> dict[str, SectionRareItems]:
    """Count by section. The batches are read only if a group that is shown has a rare item."""
    scored_indices, group_count = set(scheme.get_scored_indices()), len(sums.names)
    is_rare = find_small_counts(sums.item_counts, min_size)

    def create_counts(item_indices: list[int]) -> RareItemCounts:
        return RareItemCounts(item_indices, np.zeros(group_count, dtype=np.int64))

    counts_by_section = {}
    for name, item_indices in sections.items():
        is_rare[item_indices] &= sums.statistics["sections", name, "score"].count >= min_size
        scored = [index for index in item_indices if index in scored_indices]
        strata: dict[frozenset[str], list[int]] = {}
        for index in scored:
            strata.setdefault(frozenset(scheme.items[index].topics), []).append(index)
        counts_by_section[name] = SectionRareItems(
            create_counts(scored), list(map(create_counts, strata.values()))
        )
    affected_sets = [
        counts
        for section in counts_by_section.values()
        for counts in (section.whole, *section.strata)
        if is_rare[counts.item_indices].any()
    ]
    for batch in iter_batches() if affected_sets else ():
        group = sums.get_group_indices(batch)
        rare_cells = sums.find_presented_cells(batch.marks, is_rare, group)
        for counts in affected_sets:
            examinee_indices = np.unique(rare_cells[counts.item_indices].indices)
            np.add.at(counts.examinee_counts, group[examinee_indices], 1)
    return counts_by_section
