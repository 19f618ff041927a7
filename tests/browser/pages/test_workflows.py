"""The example exams from files to amended publications, and a bank to forms, without JSON."""

import numpy as np
import polars as pl
from playwright.sync_api import expect

from tests.browser.pages.officer import (
    EXAMPLES,
    ITEMS,
    MARKUP_NAME,
    PREFIX,
    RESPONSES,
    RESULTS,
    WRITE,
    add_rows,
    check_appearance,
    choose_file,
    download_table,
    enter_key,
    expect_text,
    fill_fields,
    get_page_parameter,
    open_details,
    press_button,
    run_job,
)
from tests.support.client import Api, expect_json

STRING_LAYOUT = {"Each row of the responses": ("A candidate, with all answers in one column",)}


def check_upload(page, server, parts, fields):
    page.goto(server.url)
    expect_text(page, "Stored exams")
    if not page.get_by_label("Name of the exam").is_visible():
        open_details(page, "Upload an exam")
    for part, text in parts.items():
        choose_file(page, part, text)
    fill_fields(page, {"For a wrong answer": 0} | fields)
    press_button(page, "Check the files")
    expect_text(page, "How to analyse it")


def read_example(name):
    return {path.stem: path.read_text() for path in (EXAMPLES / name).glob("*.csv")}


def publish_job(page, reason="Approved by the board"):
    """Publish the open job, and return the official results."""
    open_details(page, "Publish these results")
    fill_fields(page, {"Decision to publish": reason})
    press_button(page, "Publish", exact=True)
    expect_text(page, "This is version 1.")
    return download_table(page, "Download the official results")[1]


def confirm_revision(page):
    fill_fields(page, {"Reason, for the record": "Appeal upheld"})
    press_button(page, "Confirm the change")
    expect_text(page, "Revision 2 is stored")


def amend_publication(page, screenshot_name=None):
    """Amend the publication with the open job, and return the official results."""
    press_button(page, "Amend them with this job")
    press_button(page, "Preview the amendment")
    fill_fields(page, {"Reason, for the record": MARKUP_NAME})
    if screenshot_name:
        check_appearance(page, screenshot_name)
    press_button(page, "Confirm the amendment")
    expect_text(page, "This is version 2.")
    return download_table(page, "Download the official results")[1]


def open_item(page, item_id):
    fill_fields(page, {"Any item": (item_id,)})
    press_button(page, "Open the item")
    expect_text(page, "What should change?")


def open_sheet(page, examinee_id):
    open_details(page, "Correct a sheet")
    fill_fields(page, {"Id on the sheet": examinee_id})
    press_button(page, "Open the sheet")
    expect_text(page, f"Sheet of {examinee_id}")


def test_entrance_exam_with_a_composite_and_a_corrected_sheet(page, server, api):
    fields = {"Name of the exam": "Entrée 2027", "For a wrong answer": "-0,25"}
    check_upload(page, server, read_example("entrance"), fields)
    open_details(page, "Composites")
    press_button(page, "Add a composite")
    fill_fields(page, {"Name of the composite": "final"})
    fill_fields(page, {"Part": ("Maths: points",), "Weight": 3})
    parts = [
        (("Essay: points",), 2),
        (("English: points",), 1, "language"),
        (("Spanish: points",), 1, "language"),
    ]
    add_rows(page, "Add a part", ("Part", "Weight", "Elective group"), parts)
    minimums = [(("final (composite)",), 20), (("Essay: points",), 3)]
    add_rows(page, "Add a minimum", ("Minimum on", "At least"), minimums)
    open_details(page, "Ranking")
    fill_fields(page, {"Rank by": ("final (composite)",), "Rank within": ("course",)})
    tie_breakers = [(("Maths: points",),), (("Essay: points",),)]
    add_rows(page, "Add a tie-breaker", ("Then by",), tie_breakers)
    open_details(page, "Copied answers")
    fill_fields(page, {"Look for copied answers": True, "Compare within": ("course",)})
    job = api.get_job(run_job(page, "Store and analyse"))
    assert job["settings"]["similarity"]["within"] == "course"
    file_name, scores = download_table(page, "Download the scores")
    assert file_name == "Entrée-2027-revision-1-examinees.csv"
    columns = ("examinee_id", "course", "final", "passed", "rank")
    assert scores.select(columns).row(0) == ("001", "law", 16.25, False, 94)  # as documented

    press_button(page, "Back to the exam")
    open_details(page, "New job")
    check_appearance(page, "exam")
    assert api.get_job(run_job(page, "Analyse"))["settings"] == job["settings"]
    published = publish_job(page)
    assert published.select(columns).equals(scores.select(columns))

    press_button(page, "The job of version 1")
    open_sheet(page, "001")
    expect(page.get_by_label("essay", exact=True)).to_have_value("4")
    fill_fields(page, {"essay": 6})
    press_button(page, "Preview the correction")
    expect(page.locator("dt:text-is('Fail to pass') + dd")).to_have_text("1 candidate")
    check_appearance(page, "sheet")
    confirm_revision(page)
    run_job(page, "Score again with the same item parameters")
    amended = amend_publication(page)
    assert amended.select("final", "passed").row(0) == (20.25, True)
    assert amended["final"][1:].equals(published["final"][1:])
    assert page.errors == []


def test_licensing_exam_with_a_changed_key_that_fails_nobody(page, server):
    check_upload(page, server, read_example("licensing"), {"Name of the exam": MARKUP_NAME})
    fill_fields(page, {"Pass mark": 12})
    run_job(page, "Store and analyse")
    expect_text(page, "180 of 300 candidates")
    published = publish_job(page, MARKUP_NAME)
    assert published["passed"].sum() == 180

    press_button(page, "The job of version 1")
    open_item(page, "q1")
    fill_fields(page, {"New key": "C|D"})
    press_button(page, "Preview the change")
    answers = pl.read_csv(EXAMPLES / "licensing" / "responses.csv")["q1"]
    expected_passed = published["score"] + (answers == "C").fill_null(False) >= 12
    expect(page.locator("dt:text-is('Fail to pass') + dd")).to_contain_text(
        f"{expected_passed.sum() - 180} candidate"
    )
    confirm_revision(page)
    run_job(page, "Run again with the same settings")
    amended = amend_publication(page, "amendment")
    assert amended["passed"].to_list() == expected_passed.to_list()

    press_button(page, "Show whom version 2 affected")
    expect(page.get_by_role("region", name="Results that change")).to_be_visible()
    open_details(page, "Withdraw the results")
    fill_fields(page, {"Reason for withdrawing": "A leak", "I understand": True})
    press_button(page, "Withdraw", exact=True)
    expect_text(page, "Withdrawn on")
    press_button(page, "Official results", exact=True)
    expect(page.get_by_role("row", name="A leak")).to_contain_text(MARKUP_NAME)
    check_appearance(page, "publications")
    assert page.errors == []


def test_school_leaving_exams_with_an_appeal_a_bank_and_assembled_forms(page, server, api):
    check_upload(page, server, read_example("school-leaving"), STRING_LAYOUT)
    open_details(page, "Reporting scale")
    fill_fields(page, {"Scale mean": 50, "Scale spread": 10, "Scale decimals": 0})
    fill_fields(page, {"Grades are based on": ("Whole exam: scale score",), "Grade below": "F"})
    add_rows(page, "Add a grade", ("Grade", "From"), [("A", 60), ("B", 50), ("C", 40)])
    first_job_id = run_job(page, "Store and analyse")
    published = publish_job(page)
    assert dict(published["grade"].value_counts().rows()) == {"A": 44, "B": 110, "C": 104, "F": 42}

    press_button(page, "The job of version 1")
    open_item(page, "q1")
    expect_text(page, "Every key on this page uses the letters of the items file")
    fill_fields(page, {"New key": "A|D"})
    press_button(page, "Preview the change")
    booklets = pl.read_csv(EXAMPLES / "school-leaving" / "booklets.csv")
    (order,) = booklets.filter(booklet="Y", item_id="q1")["choices"]
    expect_text(page, "|".join("ABCD"[order.index(choice)] for choice in "AD") + " in booklet Y")
    check_appearance(page, "item")
    confirm_revision(page)
    run_job(page, "Run again with the same settings")
    amended = amend_publication(page)
    assert (amended["grade"] <= published["grade"]).all()  # A sorts before F
    assert (amended["score"] > published["score"]).any()

    page.goto(f"{server.url}/?job={first_job_id}")
    press_button(page, "Job, ")  # the successor
    open_details(page, "Start an item bank")
    fill_fields(page, {"Name of the bank": MARKUP_NAME})
    press_button(page, "Create the bank")
    open_details(page, "Set a standard")
    fill_fields(page, {"Name of the standard": "pass", "Proficiency at the cut": "-0,5"})
    press_button(page, "Save the standard")
    expect(page.get_by_role("region", name="Standards")).to_contain_text("−0.5")
    bank_id = get_page_parameter(page, "bank")

    check_upload(page, server, read_example("school-leaving-next-year"), STRING_LAYOUT)
    open_details(page, "Equating")
    fill_fields(page, {"Earlier exam or bank": (f"Bank: {MARKUP_NAME}",)})
    fill_fields(page, {"Standard of the bank": ("pass",)})
    run_job(page, "Store and analyse")
    expect(page.locator("#settings")).to_contain_text("A from 60, B from 50, C from 40")
    expect(page.locator("#settings")).to_contain_text("The standard “pass”")
    open_details(page, "Add this sitting to its bank")
    press_button(page, "Add to the bank")
    expect_text(page, "2 sittings")

    fill_fields(page, {"Find by id": "Q5"})
    expect(page.get_by_role("region", name="Items").get_by_role("link")).to_have_text(["q5"])
    press_button(page, "q5", exact=True)
    open_details(page, "Change the item")
    add_rows(page, "Add a property", ("Property", "Value"), [("area", MARKUP_NAME)])
    fill_fields(page, {"Reason, for the record": "Classified"})
    press_button(page, "Save the item")
    expect(page.locator("dt:text-is('area') + dd")).to_have_text(MARKUP_NAME)
    chart = page.get_by_role("img", name="Difficulty over")
    expect(chart.locator(".series-0 circle")).to_have_count(3)  # two sittings and the edit
    check_appearance(page, "bank-item")

    press_button(page, "Item banks")
    expect_text(page, "A bank keeps items")
    check_appearance(page, "banks")
    press_button(page, MARKUP_NAME)
    open_details(page, "Assemble forms")
    open_details(page, "Further limits")
    fill_fields(page, {"Items in each form": 6, "Time limit": 2, "Items that no form has": "q6"})
    fill_fields(page, {"The forms should": ("Meet targets",), "Information": 2})
    constraint = (("area",), (MARKUP_NAME,), "", 1)
    add_rows(page, "Add a constraint", ("Items whose", "Is", "At least", "At most"), [constraint])
    check_appearance(page, "bank")
    press_button(page, "Assemble", exact=True)
    expect(page.get_by_role("img", name="Information").locator("polyline")).to_have_count(
        2, timeout=90_000
    )
    press_button(page, "Fix the pass marks of form 1")
    expect_text(page, "The pass mark for “pass” is fixed")
    check_appearance(page, "assembly")
    with page.expect_download() as download:
        press_button(page, "Download all forms")
    forms = pl.read_csv(download.value.path())
    assert forms["form"].to_list() == [1] * 6 + [2] * 6
    assert len(set(forms["item_id"]) - {"q6"}) == 12
    (stored_form,) = api.list_all(f"/v1/banks/{bank_id}/forms")
    assert stored_form["item_ids"] == forms["item_id"][:6].to_list()
    assert page.errors == []


def test_ratings_alone_show_a_harsh_rater_and_take_a_further_rating(page, server, api):
    rng, rows = np.random.default_rng(0), ["examinee_id,item_id,rater_id,score"]
    severities = {MARKUP_NAME: 1.8, "R2": 0, "R3": 0, "R4": 0, "R5": 0}
    for examinee, proficiency in enumerate(rng.normal(3.5, 1.2, 100)):
        for item_id in ("essay", "letter", "summary"):
            for rater_id in rng.choice(list(severities), 2, replace=False):
                score = round(proficiency - severities[rater_id] + rng.normal(0, 0.6))
                rows.append(f"e{examinee},{item_id},{rater_id},{min(max(score, 0), 6)}")
    check_upload(page, server, {"ratings": "\n".join(rows)}, {})
    fill_fields(
        page, {"Pass mark": 9, "Points for a script": ("Adjusted for the raters' severity",)}
    )
    job = api.get_job(run_job(page, "Store and analyse"))
    press_button(page, "The raters")
    first_row = page.get_by_role("region", name="Raters").locator("tbody tr").first
    expect(first_row).to_contain_text(f"{MARKUP_NAME}Harsh")
    expect_text(page, "Adjusted for the raters' severity")
    check_appearance(page, "raters")

    press_button(page, "Back to the job")
    open_sheet(page, "e0")
    labels = ("Rated item", "Rater", "Rating")
    add_rows(page, "Add a rating", labels, [(("letter",), "R9", 5)])
    page.get_by_role("button", name="Remove this rating").first.press("Enter")
    path = f"/v1/datasets/{job['dataset_id']}/examinees/e0"
    expected_ratings = expect_json(api.get(path))["ratings"]
    expected_ratings["letter"]["R9"] = 5
    del expected_ratings["essay"][next(iter(expected_ratings["essay"]))]
    press_button(page, "Preview the correction")
    confirm_revision(page)
    assert expect_json(api.get(path))["ratings"] == expected_ratings
    assert page.errors == []


def test_an_accepted_item_and_a_late_sheet_reach_a_results_key(page, keyed):
    with Api(keyed.url, WRITE) as api:
        dataset = api.create_dataset(RESPONSES, ITEMS, name="Autumn")
        job = api.run_job(dataset, model="2pl", pass_rule={"minimums": {"score": 2}}).job
    page.goto(f"{keyed.url}{PREFIX}/?job={job['id']}&item=q7")
    enter_key(page, WRITE)
    open_details(page, "Publish these results")
    fill_fields(page, {"Decision to publish": "Approved"})
    press_button(page, "Publish", exact=True)
    expect(page.get_by_role("alert")).to_contain_text("'q7' is rejected")
    open_details(page, "Accept the item")
    fill_fields(page, {"Why the item is sound": "Checked by the committee"})
    run_job(page, "Accept and run again")
    publish_job(page)

    press_button(page, "The job of version 1")
    open_details(page, "Correct a sheet")
    fill_fields(page, {"Id on the sheet": "9001", "This is a late sheet": True})
    press_button(page, "Open the sheet")
    keys = dict(line.split(",") for line in ITEMS.splitlines()[1:])
    fill_fields(page, {"q3": keys["q3"], "q4": keys["q4"], "school": "north"})
    press_button(page, "Preview the correction")
    confirm_revision(page)
    run_job(page, "Score again with the same item parameters")
    amend_publication(page)

    press_button(page, "All exams")
    press_button(page, "Sign out")
    enter_key(page, RESULTS)
    press_button(page, "Autumn")
    fill_fields(page, {"Candidate's id": "9001"})
    press_button(page, "Look up")
    expect(page.locator("#candidate")).to_contain_text("2 correct · 0 wrong · 18 blank")
    expect(page.locator("dt:text-is('Result') + dd")).to_have_text("Pass")
    expect(page.locator("summary")).to_have_count(0)  # no form to amend or withdraw
    check_appearance(page, "official-result")
