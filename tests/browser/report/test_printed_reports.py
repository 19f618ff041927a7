"""Candidate and school reports show their subject's results and nobody else's."""

import re

import numpy as np
import pytest

from tests.integration.services.test_groups import format_csv
from tests.support.appearance import check_accessibility, check_layout
from tests.support.client import expect_json

MARKUP_NAME = '<img src=x onerror=alert(1)>&"/?#' + "W" * 120
SIZES = {"Northfield": 12, "Southgate": 150, "Tinyvale": 2, "Eastbury": 6, MARKUP_NAME: 9, "": 8}
SECTIONS = {"Maths": 14, "Reading": 12, "Latin": 8}
TOPICS = ["algebra", "geometry", "grammar", "poetry", "vocabulary", "inference"]
RULES = {
    "model": "2pl",
    "scale": {"slope": 100, "intercept": 500, "decimals": 0},
    "cut_scores": [450],
    "composites": {"final": {"weights": {"Maths_score": 2, "Reading_score": 1}}},
    "grades": {"on": "final", "minimums": {"A": 30, "B": 24, "C": 18, "D": 12}, "otherwise": "F"},
    "pass_rule": {"minimums": {"final": 18}},
}


@pytest.fixture(scope="module")
def files():
    """Northfield-0 is absent and Northfield-1 takes no Latin. Northfield all solve Maths3."""
    rng, records = np.random.default_rng(0), []
    items = [
        {
            "item_id": f"{name}{n}",
            "key": "A",
            "section": name,
            "topics": TOPICS[2 * section_index + n % 2],
        }
        | {"pretest": "false"}
        for section_index, (name, count) in enumerate(SECTIONS.items())
        for n in range(count)
    ]
    items.append(items[0] | {"item_id": "Trial", "pretest": "true"})
    for school, size in SIZES.items():
        for n in range(size):
            theta, record = rng.normal(), {"id": f"{school}-{n}", "school": school}
            for item in items:
                hard = item["item_id"] in ("Maths3", "Trial")
                correct = 1.5 * theta + rng.logistic() > 3 * hard or (
                    hard and school == "Northfield"
                )
                skips = school == "Northfield" and (n == 0 or (n, item["section"]) == (1, "Latin"))
                record[item["item_id"]] = (
                    "" if skips else "A" if correct else rng.choice(list("BCD"))
                )
            records.append(record)
    return format_csv(records), format_csv(items)


@pytest.fixture(scope="module")
def results(api, files):
    return api.run_job(api.create_dataset(*files, name="Summer exam"), **RULES)


def open_page(page, results, path, **query):
    response = page.goto(
        str(results.api.build_request("GET", f"{results.path}/{path}", params=query).url)
    )
    assert response.status == 200, response.text()
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    return page.inner_text("main")


def read_rows(page, table):
    table_rows = page.get_by_role("region", name=table, exact=True).locator("tbody tr")
    cells = [row.split("\t") for row in table_rows.all_inner_texts()]
    return {name.strip(): [cell.strip() for cell in rest] for name, *rest in cells}


def read_key_results(page):
    names, values = (page.locator(tag).all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


def count_printed_pages(page):
    """Return the page count, which must be equal on A4 and Letter."""
    (count,) = {
        len(re.findall(rb"/Type /Page\b", page.pdf(format=paper_size)))
        for paper_size in ("A4", "Letter")
    }
    return count


def test_a_candidate_report_shows_only_their_results(results, page):
    record = results.get_examinees()["Northfield-1"]
    text = open_page(page, results, "candidate-reports", examinee_id="Northfield-1")
    assert read_key_results(page) == {
        "Result": "Passed" if record["passed"] else "Not passed",
        "Grade": record["grade"],
        "final": f"{record['composites']['final']:g}",
        "Points": f"{record['score']:g} of 26",  # neither Latin nor the pretest item
        "Rank": f"{record['rank']} of 186",
        "Percentile": f"{record['percentile']:.1f}",
    }
    maths, sections = record["sections"]["Maths"], read_rows(page, "Sections")
    assert sections["Maths"] == [
        f"{maths['score']:g} of 14",
        f"{maths['scale_score']:g}",
        f"± {1.96 * maths['scale_score_se']:.0f}",
    ]
    assert sections["Latin"] == ["Not sat"]
    assert "ranked on points in the whole exam, among the 186 candidates who sat" in text
    maths_points, reading_points = maths["score"], record["sections"]["Reading"]["score"]
    assert " ".join(page.inner_text(".composite").split()) == (
        f"final = 2 × points in Maths ({maths_points:g}) + 1 × points in Reading "
        f"({reading_points:g}) = {2 * maths_points + reading_points:g}."
    )
    assert " ".join(page.inner_text(".grade-reason").split()) == (
        f"Your grade rests on your combined score “final”: {record['composites']['final']:g}. "
        "The boundaries are: A from 30; B from 24; C from 18; D from 12; F below that."
    )
    assert read_rows(page, "Topics") == {
        name: [f"{record['topics'][name]:g} of {maximum}"]
        for name, maximum in zip(TOPICS, (7, 7, 6, 6), strict=False)
    }
    assert re.findall(r"\w+field-\d+|Southgate|Trial|Maths\d", text) == ["Northfield-1"]
    assert count_printed_pages(page) == 1


def test_each_candidate_of_a_group_gets_one_page(results, page):
    text = open_page(page, results, "candidate-reports", attribute="school", group="Northfield")
    assert re.findall(r"Candidate (\S+)", text) == [f"Northfield-{n}" for n in range(12)]
    absent = page.locator("article").first.inner_text()
    assert "recorded as absent" in absent
    assert "Points" not in absent
    assert count_printed_pages(page) == 12


def test_a_school_report_compares_the_school_with_everyone(results, page):
    groups = expect_json(results.get("groups", attribute="school"))
    record = next(entry for entry in groups["data"] if entry["group"] == "Northfield")
    everyone = groups["everyone"]
    text = open_page(page, results, "group-reports", attribute="school", group="Northfield")
    assert read_key_results(page) == {
        "Entered": "12",
        "Sat": "11",
        "Absent": "1",
        "Your pass rate": f"{record['pass_rate']['mean']:.0%}",
        "Everyone’s pass rate": f"{everyone['pass_rate']['mean']:.0%}",
    }
    statistics = record["score"]["mean"], record["score"]["se"], everyone["score"]["mean"]
    assert read_rows(page, "Scores")["Points, whole exam"] == [
        "11",
        *(f"{entry:.1f}" for entry in statistics),
    ]
    assert {name: int(row[1]) for name, row in read_rows(page, "Grades").items()} == record[
        "grades"
    ]
    assert read_rows(page, "Topics")["poetry"][1] == f"{record['topics']['poetry']['mean']:.1f}"
    assert next(iter(read_rows(page, "Relatively strongest items"))) == "Maths3 (geometry)"
    gaps = {name: entry - everyone["items"][name] for name, entry in record["items"].items()}
    assert next(iter(read_rows(page, "Relatively weakest items"))).split()[0] == min(
        gaps, key=gaps.get
    )
    assert not re.search("Southgate|Eastbury|Northfield-|Trial", text)
    assert count_printed_pages(page) == 1


def test_every_school_gets_a_page_and_small_ones_are_withheld(results, page):
    open_page(page, results, "group-reports", attribute="school")
    names = page.locator(".subject strong").all_inner_texts()
    assert names == sorted(filter(None, SIZES))
    tables = [article.locator("table").count() for article in page.locator("article").all()]
    assert [name for name, count in zip(names, tables, strict=True) if not count] == ["Tinyvale"]
    assert "pass rate" not in page.locator("article").last.inner_text()
    assert count_printed_pages(page) == 5


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("candidate-reports", {"examinee_id": f"{MARKUP_NAME}-1"}),
        ("group-reports", {"attribute": "school", "group": MARKUP_NAME}),
    ],
)
def test_a_long_name_with_markup_is_escaped_and_fits(results, page, path, query):
    assert MARKUP_NAME in open_page(page, results, path, **query)
    assert (page.locator("img, script").count(), page.errors, len(page.requested)) == (0, [], 1)
    assert count_printed_pages(page) == 1
    check_layout(page)
    check_accessibility(page)


def test_an_erased_candidate_has_no_report(api, files):
    dataset = api.create_dataset(*files)
    results = api.run_job(dataset, steps=["profiles"])
    assert results.get("candidate-reports", examinee_id="Eastbury-2").status_code == 200
    assert api.delete(f"/v1/datasets/{dataset['id']}/examinees/Eastbury-2").status_code == 204
    expect_json(results.get("candidate-reports", examinee_id="Eastbury-2"), 404)
    html = results.get("candidate-reports", attribute="school", group="Eastbury").text
    assert re.findall(r"Eastbury-(\d)", html) == list("01345")
    school = results.get("group-reports", attribute="school", group="Eastbury").text
    assert "<dt>Entered</dt><dd>5</dd>" in school


def test_reports_of_an_outdated_job_show_a_notice(api, files):
    dataset = api.create_dataset(*files, annulled_items="drop")
    revision = {"reason": "Misprint", "changes": [{"item_id": "Maths1", "annulled": True}]}
    before = api.run_job(dataset, steps=["profiles"])
    expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=revision), 201)
    old, new = (
        entry.get("candidate-reports", examinee_id="Eastbury-2").text
        for entry in (before, api.run_job(dataset, steps=["profiles"]))
    )
    assert ("now has a revision 2" in old, "of 34</dd>" in old) == (True, True)
    assert ("now has a revision" in new, "of 33</dd>" in new) == (False, True)


def test_too_many_reports_are_rejected(api):
    records = [
        {"id": n, "land": "X", "seat": f"s{n}", "q1": n % 2, "q2": n // 2 % 2} for n in range(2001)
    ]
    dataset = api.create_dataset(format_csv(records), b"item_id\nq1\nq2\n")
    results = api.run_job(dataset, steps=["profiles"])
    for response in (
        results.get("candidate-reports", attribute="land", group="X"),
        results.get("group-reports", attribute="seat"),
    ):
        assert "more than 2,000" in expect_json(response, 422)["detail"]
    assert "withheld" in results.get("group-reports", attribute="seat", group="s7").text


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("candidate-reports", 422, "give either"),
        ("candidate-reports?attribute=school", 422, "give either"),
        ("candidate-reports?examinee_id=a&attribute=school&group=b", 422, "give either"),
        ("candidate-reports?examinee_id=nobody", 404, "no examinee 'nobody'"),
        ("candidate-reports?attribute=school&group=West", 404, "whose school is 'West'"),
        ("candidate-reports?attribute=sex&group=f", 422, "the dataset has school"),
        ("group-reports", 422, "attribute"),
        ("group-reports?attribute=school&group=West", 404, "whose school is 'West'"),
        ("group-reports?attribute=school&min_size=1", 422, "min_size"),
    ],
)
def test_an_invalid_query_is_rejected(results, path, status, cause):
    assert cause in expect_json(results.api.get(f"{results.path}/{path}"), status)["detail"]
