"""The report's opening, its table of items, and its results."""

import re
from urllib.parse import urljoin

import numpy as np
import pytest

from examlens.analysis.grading.gate import find_gate_failures
from examlens.report.assessment import assess_release
from examlens.report.context import ReportContext
from examlens.report.output_directory import write_output_directory
from examlens.report.page import build_item_anchor, render_report
from examlens.schemas.results.summary import Caution
from tests.support.appearance import check_accessibility, check_layout
from tests.support.client import expect_json
from tests.support.exams import (
    ROOT,
    analyze_outcomes,
    draw_outcomes,
    read_exam,
    run_analysis,
    to_wide_csv,
)
from tests.support.file_formats import to_text
from tests.support.simulation.verdict_exams import simulate_guessing

EXAMPLES = ROOT / "examples"
LONG_NAME = "Section_with_a_name_that_goes_on_and_on_" * 3
MARKUP = "<b id=injected>"


def analyze_example(**settings):
    """Analyze the example exam, whose q7 is miskeyed."""
    files = ((EXAMPLES / name).read_text() for name in ("responses.csv", "items.csv"))
    return run_analysis(read_exam(*files), **settings)


def build_report_url(results):
    return str(results.api.base_url.join(f"{results.path}/report"))


def read_cells(page, label):
    rows = page.locator(f"[aria-label='{label}'] tbody tr")
    return rows.evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    )


def read_attribute_values(page, name):
    return page.locator(f"[{name}]").evaluate_all(
        f"nodes => nodes.map(node => node.getAttribute('{name}'))"
    )


def remove_later_items(page):
    """Remove the later cards and rows, which resemble the first and slow the layout checks."""
    later = page.locator("article:nth-of-type(n + 3), tbody tr:nth-child(n + 4)")
    later.evaluate_all("nodes => nodes.forEach(node => node.remove())")


def test_the_opening_agrees_with_the_gate():
    outcomes = draw_outcomes("2pl", 500, 8)
    headlines = {
        "Nothing that was checked": analyze_outcomes(outcomes),
        "No grave fault": analyze_outcomes(outcomes[:, :150]),
        "Do not release": analyze_outcomes(outcomes, steps=["scoring"]),
        "Do not release these": analyze_example(),
    }
    for headline, analysis in headlines.items():
        assessment = assess_release(summary := analysis.result.summary)
        assert assessment.headline.startswith(headline)
        assert (assessment.level == "danger") == any(find_gate_failures(summary, "reject"))


def test_warnings_are_deduplicated_and_ordered_by_severity():
    summary = analyze_example().result.summary
    codes = ["too_few_examinees", "not_converged", "slipped_key"]
    warnings = [Caution(code=code, message=code) for code in codes]
    section = next(iter(summary.sections.values())).model_copy(update={"warnings": warnings})
    assessment = assess_release(
        summary.model_copy(update={"sections": {"a": section, "b": section}})
    )
    slip, unconverged, rejected, few, *_ = assessment.concerns
    assert assessment.headline == "These results cannot be trusted"
    assert [few.message, unconverged.message, slip.message] == codes
    assert (slip.sections, rejected.item_ids) == (["a", "b"], ["q7"])


def test_an_accepted_item_is_shown_as_such(page):
    result = analyze_example(accepted={"q7": f"Confirmed {MARKUP}"}).result
    page.set_content(render_report(result.summary, result.items))
    assert page.locator("#assessment.danger, #injected").count() == 0
    assert "accepted by the committee: q7" in page.inner_text("#assessment")
    assert f"Confirmed {MARKUP}" in page.inner_text("#flagged-items")
    assert "ACCEPTED" in page.inner_text("#row-item-q7")


def test_anchors_are_url_safe_and_unique():
    ids = ["83", "a b", "a%20b", "a~20b", "a_b", "A_b", "é", '"><', "#", "a/b"]
    anchors = [build_item_anchor(value) for value in ids]
    assert anchors[:2] == ["item-83", "item-a~20b"]
    assert len(set(anchors)) == len(ids)
    assert all(re.fullmatch(r"[\w.~-]+", value, re.ASCII) for value in anchors)


def test_the_table_sorts_filters_and_links_both_ways(page, browser, tmp_path):
    analysis = analyze_example()
    items = analysis.result.items
    write_output_directory(analysis, tmp_path, input_paths=())
    page.goto(url := (tmp_path / "report.html").as_uri())
    visible_ids = page.locator("#all-items tbody tr:visible th")
    ids_by_difficulty = [
        item.item_id for item in sorted(items, key=lambda item: item.statistics.share_correct)
    ]
    page.get_by_role("button", name="Correct").press("Enter")
    assert visible_ids.all_inner_texts() == ids_by_difficulty
    page.keyboard.press("Space")
    assert visible_ids.first.inner_text() == ids_by_difficulty[-1]
    page.get_by_role("button", name="Item–rest r").click()
    assert visible_ids.first.inner_text() == "q7"  # the only one below 0

    page.get_by_label("Find").fill("MISKEY")
    assert visible_ids.all_inner_texts() == ["q7"]
    page.get_by_role("button", name="Reset").click()
    assert visible_ids.all_inner_texts() == [item.item_id for item in items]
    page.select_option("[name=verdict]", "reject")
    assert page.get_by_role("status").inner_text() == "Showing 1 of 20"
    visible_ids.locator("a").click()
    assert page.inner_text("article:target h3") == "q7"
    page.click("#item-q8 a[href^='#row-']")
    assert page.is_visible("#row-item-q8:target")
    assert page.errors == []

    no_script_page = browser.new_page(java_script_enabled=False)
    no_script_page.goto(url)
    assert no_script_page.locator("#all-items tbody tr:visible").count() == 20
    assert not no_script_page.is_visible("#all-items form")
    no_script_page.close()


def test_a_stored_page_shows_a_newer_revision_notice(api, page):
    dataset = api.create_dataset(
        EXAMPLES / "responses.csv", EXAMPLES / "items.csv", points={"wrong": -1}
    )
    results = api.run_job(dataset, name="First look")
    job = results.job
    response = page.goto(build_report_url(results))
    facts = page.inner_text("#about")
    for fact in ("Revision 1, the latest", "−1 for a wrong one", "propensity", "First look"):
        assert fact in facts
    assert job["finished_at"][:16].replace("T", " ") in facts
    assert page.locator("#newer-revision, #similar, #confidential").count() == 0

    policy = response.headers["content-security-policy"]
    assert policy == page.get_attribute("meta[http-equiv]", "content")
    assert re.match(r"default-src 'none'; script-src 'sha256-[^' ]+';", policy)
    assert response.headers["x-content-type-options"] == "nosniff"
    assert page.is_visible("#all-items form")  # so the script was allowed

    hrefs = [
        value
        for value in read_attribute_values(page, "href")
        if not value.startswith(("#", "data:"))
    ]
    prefixed = {urljoin(f"/prefix{results.path}/report", href) for href in hrefs}
    assert {value for value in prefixed if "&item=" not in value or value.endswith("=q7")} == {
        "/prefix/",
        f"/prefix/?job={job['id']}",
        f"/prefix/?job={job['id']}&item=q7",
        f"/prefix{results.path}/items.csv",
        f"/prefix{results.path}/group-reports?attribute=school",
        f"/prefix{results.path}/examinees.csv",
    }

    change = {"reason": "Miskeyed", "changes": [{"item_id": "q7", "key": "B"}]}
    expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=change), 201)
    page.reload()
    assert "Revision 2 has since" in page.inner_text("#newer-revision")
    assert page.inner_text("#revision") == "Revision 1; the latest is 2"


def test_erasure_removes_an_examinee_from_pairs_and_keeps_the_pass_rate(api):
    simulation = simulate_guessing(300, np.random.default_rng(0))
    weak_index = (simulation.marks == np.array(simulation.keys)[:, None]).sum(axis=0).argsort()[60]
    simulation.marks[:, :3] = simulation.marks[:, [weak_index]]
    item_ids = [f"q{index}" for index in range(len(simulation.keys))]
    dataset = api.create_dataset(
        to_wide_csv(simulation.marks, item_ids, [f"cand{index:03}" for index in range(300)]),
        to_text([["item_id", "key"], *zip(item_ids, simulation.keys, strict=True)]).encode(),
    )
    rule = {"minimums": {"score": 0}}
    results = api.run_job(dataset, steps=["profiles"], similarity={}, pass_rule=rule)
    before = results.get("report").text
    assert all(phrase in before for phrase in ("cand000", "proves nothing", "names examinees"))
    api.delete(f"/v1/datasets/{dataset['id']}/examinees/cand000").raise_for_status()
    after = results.get("report").text
    assert "cand000" not in after
    assert "cand001" in after
    assert "299 passed: 100.0% of the 299 who sat" in after


@pytest.fixture(scope="module")
def full_analysis():
    """Every part of the page, with long names and markup wherever a user can put them."""
    simulation = simulate_guessing(500, np.random.default_rng(0))
    count = len(simulation.keys)
    simulation.marks[:, 0] = simulation.keys
    weak_index = (simulation.marks == np.array(simulation.keys)[:, None]).sum(axis=0).argsort()[100]
    simulation.marks[:, [1, 3]] = simulation.marks[:, [weak_index]]
    orders = {"X": np.arange(count), MARKUP: np.random.default_rng(1).permutation(count)}
    actual_booklets = [list(orders)[index % 2] for index in range(500)]
    recorded_booklets = [MARKUP, *actual_booklets[1:]]
    item_ids = [LONG_NAME, MARKUP, *(f"q{index}" for index in range(2, count))]
    keys = ["B" if simulation.keys[0] == "A" else "A", *simulation.keys[1:]]
    rows = [
        [
            f"{MARKUP}{LONG_NAME}{n}",
            recorded_booklets[n],
            [LONG_NAME, MARKUP][n % 2],
            "".join(simulation.marks[order, n]),
        ]
        for n, order in enumerate(map(orders.get, actual_booklets))
    ]
    items = [
        [value, keys[n], LONG_NAME, [LONG_NAME, MARKUP][n % 2]] for n, value in enumerate(item_ids)
    ]
    booklet_rows = [
        [name, position + 1, item_ids[item]]
        for name, order in orders.items()
        for position, item in enumerate(order)
    ]
    exam = read_exam(
        to_text([["id", "booklet", "school", "answers"], *rows]),
        to_text([["item_id", "key", "section", "topics"], *items]),
        to_text([["booklet", "position", "item_id"], *booklet_rows]),
        layout="string",
        name=MARKUP + LONG_NAME,
    )
    reference = run_analysis(exam, model="2pl").result.calibration
    return [
        run_analysis(
            exam,
            model="2pl",
            scale={"slope": 10, "intercept": 50, "decimals": 0},
            cut_scores=[45],
            composites={MARKUP: {"weights": {f"{LONG_NAME}_score": 2}}},
            grades={
                "on": f"{LONG_NAME}_scale_score",
                "minimums": {MARKUP: 55},
                "otherwise": LONG_NAME,
            },
            pass_rule={"minimums": {"score": 15}},
            groups={"attribute": "school", "reference": LONG_NAME},
            similarity={"within": "school"},
        ),
        run_analysis(exam, reference, anchors={"calibration_id": "earlier"}),
    ]


def test_the_results_match_the_summary(full_analysis, page, tmp_path):
    analysis, equated = full_analysis
    summary, section = analysis.result.summary, analysis.result.summary.sections[LONG_NAME]
    write_output_directory(analysis, tmp_path, input_paths=())
    page.goto((tmp_path / "report.html").as_uri())
    passed, top = summary.passed_count, summary.grade_counts[MARKUP]
    assert f"{passed} passed: {passed / 500:.0%} of the 500" in page.inner_text("#results")
    assert read_cells(page, "Grades")[0] == [MARKUP, "55", str(top), f"{top / 500:.0%}"]
    assert read_cells(page, "Scales") == [[LONG_NAME, "50 + 10 × proficiency", "–", "–", "0"]]
    assert read_cells(page, "Cut scores")[0][2:4] == ["45", str(section.cuts[0].reached_count)]
    accuracies = [f"{decision.accuracy:.0%}" for decision in section.decisions]
    assert [row[4] for row in read_cells(page, "Decisions")] == accuracies != []
    assert [row[0] for row in read_cells(page, "Topics")] == list(summary.topics) != []
    assert [row[1] for row in read_cells(page, "Groups")] == [LONG_NAME, MARKUP]
    assert read_cells(page, "Booklet mix-ups")[0][:3] == [
        f"{MARKUP}{LONG_NAME}0",
        MARKUP.upper(),
        "X",
    ]
    assert read_cells(page, "Pairs")[0][:2] == analysis.similarity.pairs[0].examinee_ids
    page.click("#results summary")
    assert len(read_cells(page, "Score table")) == len(analysis.score_tables[0].rows)

    ids, hrefs = (read_attribute_values(page, name) for name in ("id", "href"))
    for href in set(hrefs) - {"data:,"}:
        if href.startswith("#"):
            assert ids.count(href[1:]) == 1, href
        else:
            assert (tmp_path / href).is_file(), href
    assert page.locator("#injected").count() == 0
    assert page.errors == []
    remove_later_items(page)
    check_layout(page)
    check_accessibility(page)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert not page.is_visible("#all-items form")
    page.emulate_media(media="screen")

    page.set_content(render_report(equated.result.summary, equated.result.items))
    page.click("#equating summary")
    assert len(read_cells(page, "Anchors")) == len(
        equated.result.summary.sections[LONG_NAME].equating.anchors
    )
    remove_later_items(page)
    check_layout(page)


def test_the_opening_lists_similar_pairs_and_rules_have_labels(full_analysis, page, tmp_path):
    write_output_directory(full_analysis[0], tmp_path, input_paths=())
    page.goto((tmp_path / "report.html").as_uri())
    concern = page.locator("#assessment li:has(a[href='#similar'])").inner_text()
    assert f"too alike for chance: {len(full_analysis[0].similarity.pairs)}," in concern
    assert "their scale score" in page.inner_text("#results")
    assert "_score" not in page.inner_text("#results")
    assert LONG_NAME[-11:] in page.locator(".labels").first.text_content()
    assert f"Rejected, from left to right: {LONG_NAME}." in page.inner_text("#section-1")


def test_similar_pairs_alone_rule_out_a_clean_assessment(full_analysis):
    summary = analyze_outcomes(draw_outcomes("2pl", 500, 8)).result.summary
    context = ReportContext(similarity=full_analysis[0].similarity)
    levels = assess_release(summary).level, assess_release(summary, context).level
    assert levels == ("good", "caution")


def test_a_table_scrolls_with_a_cue_and_a_fixed_first_column(page):
    result = analyze_outcomes(draw_outcomes("2pl", 200, 60)).result
    page.set_content(render_report(result.summary, result.items))
    region, first_cell = (
        page.locator("#all-items .scroll"),
        page.locator("#all-items tbody th").first,
    )
    has_cue = (
        "() => getComputedStyle(document.querySelector('.tall'), '::before').content != 'none'"
    )
    assert not page.evaluate(has_cue)
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(has_cue)
    left = first_cell.bounding_box()["x"]
    assert region.evaluate("node => { node.scrollTo(150, 500); return node.scrollLeft }") == 150
    assert first_cell.bounding_box()["x"] == left
    page.get_by_role("button", name="Correct").click()
    assert region.evaluate("node => node.scrollTop") == 0

    page.emulate_media(media="print")
    assert page.locator(".card details p").first.is_visible()
