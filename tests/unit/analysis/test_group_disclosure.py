"""The total of a statistic discloses no withheld group, and no second group in a report."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from examlens.analysis.groups.rank_sizes import count_ranked_examinees
from examlens.analysis.groups.withholding import plan_disclosure


@settings(max_examples=300)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.sampled_from([1, 3]))
@example([73, 3], 1)
@example([73, 50, 3], 3)
def test_only_small_groups_are_withheld_and_subtraction_reveals_none(sizes, min_group_count):
    counts = np.array(sizes)
    disclosure = plan_disclosure(counts, 5, min_group_count=min_group_count)
    assert disclosure.withheld_mask.tolist() == [0 < size < 5 for size in sizes]
    remainder = counts[disclosure.total_mask & disclosure.withheld_mask]
    assert not len(remainder) or (len(remainder) > 1 and remainder.sum() >= 5)
    covered_count = np.count_nonzero(counts[disclosure.total_mask])
    assert covered_count == 0 or covered_count >= min_group_count
    if (counts >= 5).sum() >= min_group_count:
        assert disclosure.total_mask[counts >= 5].all()


def test_small_groups_that_are_large_together_stay_in_the_total():
    assert plan_disclosure(np.array([73, 3, 2]), 5).total_mask.all()


def test_ranked_counts_include_ties_and_erased_examinees():
    ranks = np.array([1, 0, 3, 3, 1, 0])  # the examinee with rank 2 in group a is erased
    groups = [["a", None, "a"], ["a", "b", "b"]]
    assert count_ranked_examinees(ranks, groups) == {"a": 4, "b": 1}
    assert count_ranked_examinees(ranks[:4]) == {None: 4}
