"""Results by group match a direct calculation, and suppress small groups."""

import csv
import io
from collections import Counter
from statistics import mean, stdev

import numpy as np
import pytest

from tests.support.client import expect_json

SIZES = {"=east": 30, "north": 2100, "south": 200, "tiny": 3, "": 40}
ITEMS = {f"c{n}": "Core" for n in range(8)} | {f"e{n}": "Elective" for n in range(5)}
RULES = {
    "scale": {"slope": 100, "intercept": 500},
    "composites": {"final": {"weights": {"Core_score": 2, "score": 1}}},
    "grades": {"on": "score", "minimums": {"A": 8, "B": 5}, "otherwise": "F"},
    "pass_rule": {"minimums": {"score": 5}},
}


def format_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module")
def sheets():
    """One examinee in the north is absent, and only two in the south take the elective."""
    rng, rows = np.random.default_rng(0), []
    for school, size in SIZES.items():
        for n in range(size):
            level, row = rng.normal(), {"id": f"{school}-{n}", "school": school}
            for item, section in ITEMS.items():
                skips = section == "Elective" and school == "south" and n >= 2
                mark = "A" if level + rng.logistic() > 0 else "B"
                row[item] = "" if skips or (school, n) == ("north", 0) else mark
            rows.append(row)
    return [rows[index] for index in rng.permutation(len(rows))]


@pytest.fixture(scope="module")
def results(either_api, sheets):
    items = [
        {"item_id": item, "key": "A", "section": section, "topics": f"t{int(item[1]) % 2}"}
        for item, section in ITEMS.items()
    ]
    return either_api.run_job(
        either_api.create_dataset(format_csv(sheets), format_csv(items)), model="2pl", **RULES
    )


def compute_reference_figures(values):
    numbers = [float(value) for value in values if value is not None]
    se = stdev(numbers) / len(numbers) ** 0.5
    return pytest.approx({"count": len(numbers), "mean": mean(numbers), "se": se}, abs=1e-6)


def test_every_figure_agrees_with_the_examinee_scores(results, sheets):
    scores = results.get_examinees()
    groups = results.api.list_all(f"{results.path}/groups", attribute="school", min_size=1, limit=2)
    assert [entry["group"] for entry in groups] == ["=east", "north", "south", "tiny", None]
    everyone = expect_json(results.get("groups", attribute="school", min_size=1))["everyone"]
    for group in (*groups, everyone):
        group_sheets = [
            entry
            for entry in sheets
            if group is everyone or entry["school"] == (group["group"] or "")
        ]
        present_scores = [scores[entry["id"]] for entry in group_sheets if entry["c0"]]
        assert (group["examinee_count"], group["absent_count"]) == (
            len(group_sheets),
            len(group_sheets) - len(present_scores),
        )
        assert group["score"] == compute_reference_figures(
            entry["score"] for entry in present_scores
        )
        assert group["pass_rate"] == compute_reference_figures(
            entry["passed"] for entry in present_scores
        )
        assert group["composites"]["final"] == compute_reference_figures(
            entry["composites"]["final"] for entry in present_scores
        )
        assert Counter(group["grades"]) == Counter(entry["grade"] for entry in present_scores)
        odd_items = [item for item in ITEMS if int(item[1]) % 2]
        assert group["topics"]["t1"] == compute_reference_figures(
            sum(entry[item] == "A" for item in odd_items) for entry in group_sheets if entry["c0"]
        )
        for section in ("Core", "Elective"):
            rows = [
                entry["sections"][section]
                for entry in present_scores
                if not entry["sections"][section]["absent"]
            ]
            for name in ("score", "scale_score", "proficiency"):
                assert group["sections"][section][name] == compute_reference_figures(
                    entry[name] for entry in rows
                )
        credits = {
            item: mean(entry[item] == "A" for entry in group_sheets if entry[item])
            for item in ITEMS
        }
        assert group["items"] == pytest.approx(credits, abs=1e-6)


def test_a_small_group_is_withheld_and_excluded_from_everyone(results):
    page = expect_json(results.get("groups", attribute="school"))
    groups = {group["group"]: group for group in page["data"]}
    assert [name for name, group in groups.items() if group["withheld"]] == ["tiny"]
    tiny = groups.pop("tiny")
    assert tiny["score"] == tiny["pass_rate"] == {"count": 3, "mean": None, "se": None}
    assert {*tiny["grades"].values(), *tiny["items"].values()} == {None}

    # Each total follows from the published groups, so subtracting them leaves nothing.
    everyone = page["everyone"]
    for get_mean in (
        lambda group: group["score"],
        lambda group: group["pass_rate"],
        lambda group: group["topics"]["t0"],
        lambda group: group["sections"]["Core"]["score"],
    ):
        published = [get_mean(group) for group in groups.values() if get_mean(group)["mean"]]
        counts, means = ([entry[name] for entry in published] for name in ("count", "mean"))
        assert get_mean(everyone)["count"] == sum(counts)
        assert get_mean(everyone)["mean"] == pytest.approx(np.average(means, weights=counts))
    assert everyone["grades"]["A"] == sum(group["grades"]["A"] for group in groups.values())
    credits = [group["items"]["c0"] for group in groups.values()]
    assert everyone["items"]["c0"] == pytest.approx(np.average(credits, weights=counts), abs=2e-6)
    south = groups["south"]
    assert south["sections"]["Elective"]["score"] == {"count": 2, "mean": None, "se": None}
    assert (south["items"]["e0"], south["items"]["c0"] > 0) == (None, True)


def test_the_overall_figures_do_not_disclose_a_small_elective(results):
    page = expect_json(results.get("groups", attribute="school"))
    groups = {entry["group"]: entry for entry in page["data"]}
    for group, is_shown in (
        (groups["south"], False),
        (groups["north"], True),
        (page["everyone"], True),
    ):
        means = [group["score"], group["composites"]["final"], *group["topics"].values()]
        assert {entry["mean"] is not None for entry in means} == {is_shown}
        assert None not in [group["pass_rate"]["mean"], *group["grades"].values()]
        assert group["sections"]["Core"]["score"]["mean"] > 0
    sheet = results.get("group-reports", attribute="school", group="south")
    assert "Points, whole exam</span></th><td>200</td><td>withheld" in sheet.text


def test_everyone_is_withheld_if_too_few(results):
    everyone = expect_json(results.get("groups", attribute="school", min_size=5000))["everyone"]
    assert (everyone["withheld"], everyone["score"]["mean"]) == (True, None)


def test_the_table_has_the_same_figures_and_keeps_text_as_text(results):
    page = expect_json(results.get("groups", attribute="school"))
    rows = list(csv.DictReader(io.StringIO(results.get("groups.csv", attribute="school").text)))
    assert [(entry["group"], entry["everyone"]) for entry in rows[:2]] == [
        ("", "true"),
        ("'=east", "false"),
    ]
    for row, group in zip(rows, [page["everyone"], *page["data"]], strict=True):
        expected = {
            "score_mean": group["score"]["mean"],
            "section_Core_scale_score_se": group["sections"]["Core"]["scale_score"]["se"],
            "grade_A": group["grades"]["A"],
            "item_e1": group["items"]["e1"],
        }
        assert {name: float(row[name]) if row[name] else None for name in expected} == expected


def test_a_pool_counts_each_item_among_those_it_was_administered_to(api):
    rng = np.random.default_rng(1)
    rows = [
        {"id": n, "school": "ab"[n % 2], "item_id": f"q{item}", "response": rng.integers(2)}
        for n in range(300)
        for item in rng.choice(40, 4, replace=False)
    ]
    results = api.run_job(api.create_dataset(format_csv(rows), layout="long"), steps=["profiles"])
    for group in expect_json(results.get("groups", attribute="school", min_size=1))["data"]:
        group_sheets = [entry for entry in rows if entry["school"] == group["group"]]
        credits = {
            item: np.mean([entry["response"] for entry in group_sheets if entry["item_id"] == item])
            for item in {entry["item_id"] for entry in rows}
        }
        assert group["items"] == pytest.approx(credits, abs=1e-6)
        assert (group["pass_rate"], group["grades"]) == (None, {})


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({}, "attribute"),
        ({"attribute": "sex"}, "the dataset has school"),
        ({"attribute": "school", "min_size": 0}, "min_size"),
    ],
)
def test_an_invalid_query_is_rejected(results, query, cause):
    for path in ("groups", "groups.csv"):
        assert cause in expect_json(results.get(path, **query), 422)["detail"]
