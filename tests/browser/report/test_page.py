import io

import numpy as np
import polars as pl
import pytest

from examlens import demo
from examlens.report.page import render_report
from tests.support.client import expect_json
from tests.support.exams import (
    CODES,
    analyze_outcomes,
    draw_outcomes,
    get_enem_files,
    get_keyed_files,
    to_wide_csv,
)
from tests.support.file_formats import to_text


def open_report(page, results):
    url = str(results.api.base_url.join(f"{results.path}/report"))
    page.goto(url)
    assert page.errors == []
    assert [
        requested_url for requested_url in page.requested if not requested_url.startswith("data:")
    ] == [url]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_demo_has_every_chart(api, page):
    files = demo.simulate_demo()
    open_report(
        page, api.run_job(api.create_dataset(files.responses, files.items, points={"wrong": -1}))
    )
    assert page.locator("h2").first.inner_text().startswith("No grave fault was found")
    assert page.locator("article").count() == 100
    assert page.locator("article svg[role=img]").count() == 300
    item = page.locator("article").first
    assert item.locator(".legend span").all_text_contents() == ["correct", "wrong", "blank"]
    assert "Propensity a = 1.4" in item.inner_text()
    captions = " ".join(page.locator("#section-3 > .charts figcaption").all_inner_texts())
    for title in (
        "Proficiency: slope",
        "Propensity: slope",
        "Expected against",
        "two traits",
        "against propensity",
        "against proficiency",
    ):
        assert title in captions


def test_the_report_opens_with_the_miskey(api, page):
    open_report(
        page, api.run_job(api.create_dataset(*get_keyed_files("sat12"), codes={"blank": ["8"]}))
    )
    first = page.locator("#flagged-items li").first
    assert all(phrase in first.inner_text() for phrase in ("REJECT", "Item.32", "choice 3"))
    first.locator("a").click()
    assert page.locator("article:target h3").inner_text() == "Item.32"


def test_enem_with_its_annulled_items(api, page):
    open_report(
        page, api.run_job(api.create_dataset(*get_enem_files(), layout="string"), model="3pl")
    )
    assert page.locator("article", has_text="annulled").count() == 2


def test_user_text_is_escaped(api, page):
    script, formula = "<script>alert(1)</script>", "=1+1"
    item_ids = [script, formula, "</svg>$x^$", "a/b?c"]
    marks = np.where(draw_outcomes("2pl", 300, 4) == 4, "<I>", "&")
    marks[0] = "<I>"
    responses = to_wide_csv(marks, item_ids, [formula, script, "a/b", *map(str, range(297))])
    items = to_text(
        [["item_id", "key", "section"], *([item_id, "<i>", f"@{script}"] for item_id in item_ids)]
    )
    results = api.run_job(
        api.create_dataset(
            responses, items.encode(), name=script, choices=["<i>", "&"], points={"wrong": -1}
        )
    )
    open_report(page, results)
    assert page.locator("script").count() == 1  # report.js
    assert page.locator("svg i").count() == 0
    assert page.locator("h1").inner_text() == script
    assert page.locator("article h3").all_inner_texts() == item_ids

    items, scores = (
        pl.read_csv(io.BytesIO(results.get(f"{n}.csv").content), infer_schema=False)
        for n in ("items", "examinees")
    )
    assert items["item_id"].to_list() == [script, "'=1+1", *item_ids[2:]]
    assert scores["examinee_id"][:2].to_list() == ["'=1+1", script]
    assert f"'@{script}_proficiency" in scores.columns
    assert scores["score"].cast(float).min() < 0  # numbers are left as they are
    assert results.get_table()["examinee_id"][0] == formula
    assert expect_json(results.get("examinees/a/b"))["examinee_id"] == "a/b"
    assert expect_json(results.get("items/a%2Fb%3Fc"))["item_id"] == "a/b?c"


def render_outcomes_report(outcomes, **settings):
    result = analyze_outcomes(outcomes, **settings).result
    return render_report(result.summary, result.items)


def test_report_size_is_independent_of_examinee_count():
    small, large = (
        len(render_outcomes_report(draw_outcomes("propensity", n, 20))) for n in (3000, 150_000)
    )
    assert large < 1.05 * small


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "propensity"},
        {"model": "omission"},
        {"model": "3pl"},
        {"steps": ["profiles"]},
        {"steps": ["calibration"]},
    ],
)
@pytest.mark.parametrize(("examinees", "items"), [(1, 1), (2, 3), (40, 1), (40, 6)])
def test_degenerate_exams_have_a_report(settings, examinees, items):
    outcomes = draw_outcomes("propensity", examinees, items)
    outcomes[1:2], outcomes[2:3], outcomes[3:4] = 3, 0, outcomes[:1].clip(2, 3)
    assert render_outcomes_report(outcomes, **settings).count("<article") == items


def test_a_section_without_examinees_is_reported(api):
    items = b"item_id,section,annulled\nq0,a,\nq1,a,\nq2,b,\nq3,c,true\n"
    outcomes = draw_outcomes("2pl", 50, 4) * np.array([[1], [1], [0], [1]], dtype=np.uint8)
    results = api.run_job(api.create_dataset(to_wide_csv(outcomes), items, codes=CODES))
    assert results.get_summary()["sections"]["b"]["examinee_count"] == 0
    assert results.get_table()["b_proficiency"].null_count() == 50
    assert "presented to nobody" in results.get("report").text
