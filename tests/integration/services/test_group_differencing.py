"""No linear combination of the published means is about fewer than five examinees."""

from itertools import combinations

import numpy as np
import pytest

from tests.support.client import expect_json
from tests.support.file_formats import to_text

# Each item's section and topic.
ITEMS = {
    "a0": ("A", "t0"),
    "a1": ("A", "t0"),
    "a2": ("A", "t1"),
    "a3": ("A", "t1"),
    "b0": ("B", "t1"),
    "b1": ("B", "t2"),
    "b2": ("B", "t2"),
}
ALL_ITEMS = " ".join(ITEMS)
COMPOSITES = {
    "sections": {"weights": {"A_score": 2, "B_score": 1}},
    "topics": {"weights": {"topic_t0": 3, "score": 1}},
}


def list_items_except(*item_ids):
    return " ".join(item_id for item_id in ITEMS if item_id not in item_ids)


def fetch_groups(api, cohorts):
    """`cohorts` has a school, an examinee count and their items, for each set of like examinees.

    Returns the groups by name, with everyone under None, and the job's results. Only the large
    schools answer correctly, so a mean of everyone shows whether it covers the other schools.
    """
    responses = [
        [f"{cohort_index}-{index}", school, item_id, int(school in ("x", "y"))]
        for cohort_index, (school, count, item_ids) in enumerate(cohorts)
        for index in range(count)
        for item_id in item_ids.split()
    ]
    item_ids = {row[2] for row in responses}
    items = [[item_id, *values] for item_id, values in ITEMS.items() if item_id in item_ids]
    dataset = api.create_dataset(
        to_text([["id", "school", "item_id", "response"], *responses]),
        to_text([["item_id", "section", "topics"], *items]),
        layout="long",
    )
    results = api.run_job(dataset, steps=["profiles"], composites=COMPOSITES)
    page = expect_json(results.get("groups", attribute="school"))
    return {group["group"]: group for group in (*page["data"], page["everyone"])}, results


def iter_statistics(group):
    """Yield each mean, with its weight on each item, and the item sets that an examinee needs."""
    sections, topics = (np.array(values) for values in zip(*ITEMS.values(), strict=True))
    in_a, in_b, in_t0 = sections == "A", sections == "B", topics == "t0"
    yield group["score"], np.ones(len(ITEMS)), []
    yield group["sections"]["A"]["score"], in_a, [in_a]
    yield group["sections"]["B"]["score"], in_b, [in_b]
    yield group["composites"]["sections"], 2 * in_a + in_b, [in_a, in_b]
    yield group["composites"]["topics"], 3 * in_t0 + 1, [in_t0]
    for name, mean in group["topics"].items():
        yield mean, topics == name, [topics == name]
    for item_id, is_item in zip(ITEMS, np.eye(len(ITEMS), dtype=bool), strict=True):
        yield {"mean": group["items"][item_id]}, is_item, [is_item]


def find_exposed_cohorts(api, cohorts):
    """Return the sets of cohorts with under five examinees, whose answers have a derivable sum."""
    groups, results = fetch_groups(api, cohorts)
    exact_page = expect_json(results.get("groups", attribute="school", min_size=1))
    assert not any(
        statistic.get("count") and statistic["mean"] is None
        for group in exact_page["data"]
        for statistic, _, _ in iter_statistics(group)
    )
    schools = np.array([school for school, _, _ in cohorts])
    presented = np.array([[item in items.split() for item in ITEMS] for _, _, items in cohorts])
    statistics = {name: list(iter_statistics(group)) for name, group in groups.items()}
    equations = []  # each has a coefficient for each cohort and item
    for index, (exact_total, weights, needs) in enumerate(iter_statistics(exact_page["everyone"])):
        has_value = np.all([presented.any(axis=1), *(presented @ need for need in needs)], axis=0)
        coefficients = presented * weights * has_value[:, None]
        for name in set(schools):
            if statistics[name][index][0]["mean"] is not None:
                equations.append(coefficients * (schools == name)[:, None])
        if statistics[None][index][0] == exact_total:  # otherwise it follows from the groups
            equations.append(coefficients)
    matrix = np.array(equations, dtype=float).reshape(-1, len(cohorts), len(ITEMS))

    def compute_rank(omitted):
        remaining = np.delete(matrix, omitted, axis=1)
        return np.linalg.matrix_rank(remaining.reshape(len(matrix), -1))

    subsets = (list(s) for size in range(1, 5) for s in combinations(range(len(cohorts)), size))
    return [
        subset
        for subset in subsets
        if sum(cohorts[index][1] for index in subset) < 5
        and compute_rank(subset) < compute_rank([])
    ]


LARGE_SCHOOLS = [("x", 40, ALL_ITEMS), ("y", 31, ALL_ITEMS)]
DESIGNS = {
    "an item of one examinee": [("s", 20, list_items_except("a0")), ("s", 1, ALL_ITEMS)],
    "a topic of two examinees": [("s", 20, list_items_except("b1", "b2")), ("s", 2, ALL_ITEMS)],
    "an item of one examinee in the withheld groups": [
        ("s", 3, list_items_except("a0")),
        ("t", 3, list_items_except("a0")),
        ("t", 1, ALL_ITEMS),
    ],
    "rare items that differ by topic": [
        ("s", 20, list_items_except("a0", "a2", "a3")),
        ("s", 2, list_items_except("a2", "a3")),
        ("s", 3, list_items_except("a0", "a2")),
        ("s", 3, list_items_except("a0", "a3")),
    ],
    "one examinee absent from a composite's section": [("s", 20, ALL_ITEMS), ("s", 1, "a0 a1")],
    "one examinee with the items of those who lack a composite": [
        ("s", 9, "a0 a1 b0"),
        ("s", 1, "a2 a3 b0"),
        ("s", 6, "a2 a3"),
    ],
}


@pytest.mark.parametrize("design", DESIGNS)
def test_a_design_exposes_nobody(api, design):
    assert find_exposed_cohorts(api, LARGE_SCHOOLS + DESIGNS[design]) == []


@pytest.mark.parametrize("seed", range(25))
def test_a_random_design_exposes_nobody(api, seed):
    rng = np.random.default_rng(seed)
    booklets = [" ".join(rng.choice(list(ITEMS), rng.integers(3, 8), replace=False)) for _ in "abc"]
    cohorts = [
        (school, int(rng.choice([1, 2, 3, 4, 9])), str(booklet))
        for school in "stuv"
        for booklet in rng.choice(booklets, rng.integers(1, 4), replace=False)
    ]
    assert find_exposed_cohorts(api, LARGE_SCHOOLS + cohorts) == []


def test_a_rare_item_withholds_only_the_items_of_its_group_and_section(api):
    groups, _ = fetch_groups(api, LARGE_SCHOOLS + DESIGNS["an item of one examinee"])
    withheld_items = [item_id for item_id, mean in groups["s"]["items"].items() if mean is None]
    assert withheld_items == ["a0", "a1", "a2", "a3"]
    for name, group in groups.items():
        means = [statistic["mean"] for statistic, _, _ in iter_statistics(group)]
        assert means.count(None) == (4 if name == "s" else 0)


def test_rare_items_of_five_examinees_together_withhold_nothing_else(api):
    booklets = [("s", 3, list_items_except("a0")), ("s", 2, list_items_except("a1"))]
    groups, _ = fetch_groups(api, LARGE_SCHOOLS + booklets)
    means = [statistic["mean"] for statistic, _, _ in iter_statistics(groups["s"])]
    assert means.count(None) == 2
    assert (groups["s"]["items"]["a0"], groups["s"]["items"]["a1"]) == (None, None)


def test_a_composite_is_shown_if_five_examinees_lack_a_term(api):
    groups, _ = fetch_groups(api, [*LARGE_SCHOOLS, ("s", 20, ALL_ITEMS), ("s", 5, "a0 a1 a2 a3")])
    assert None not in [statistic["mean"] for statistic, _, _ in iter_statistics(groups["s"])]
