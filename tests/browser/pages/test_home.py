"""An exam officer's work, through the pages alone."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.pages.officer import (
    ITEMS,
    MARKUP_NAME,
    PREFIX,
    READ,
    RESPONSES,
    WRITE,
    check_appearance,
    check_files,
    choose_file,
    compute_expected_scores,
    download_scores,
    download_table,
    enter_key,
    expect_text,
    fill_fields,
    get_page_parameter,
    open_details,
    press_button,
    run_job,
)
from tests.support.client import Api

COUNT_TEXT_NODES = "parent => [...parent.childNodes].filter(node => node instanceof Text).length"


def get_displayed_job(page, api):
    return api.get_job(get_page_parameter(page, "job"))


@pytest.mark.parametrize("with_keys", [False, True], ids=["open", "with keys and a prefix"])
def test_from_two_files_to_a_revised_key_and_its_scores(page, request, with_keys):
    url = request.getfixturevalue("keyed" if with_keys else "server").url
    url += PREFIX if with_keys else ""
    page.goto(url)
    if with_keys:
        enter_key(page, WRITE)
    check_files(page, wrong="-0,25")
    expect_text(page, "Negative marking: a wrong answer loses 0.25 points.")
    page.locator("#upload").get_by_text("Further settings").press("Enter")
    page.locator("#upload").get_by_label("Settings, as JSON").fill('{"model": "2pl"}')
    press_button(page, "Store and analyse")
    expect_text(page, "The job has finished.")
    before, after = compute_expected_scores(-0.25), compute_expected_scores(-0.25, q7="B")
    assert download_scores(page) == before
    assert page.errors == []

    with page.expect_response("**/report") as report:
        press_button(page, "Open the report")
    assert report.value.status == 200
    page.wait_for_url("**/report")
    page.go_back()
    press_button(page, "Item q7")
    expect(page.get_by_label("New key")).to_have_value("B")
    press_button(page, "Preview the change")
    expect_text(
        page,
        f"The score changes for {sum(before[key] != after[key] for key in before)} candidates.",
    )
    page.get_by_label("Reason").fill("The key was misprinted")
    press_button(page, "Confirm the change")
    expect_text(page, "Revision 2 is stored")
    with Api(url, WRITE if with_keys else None) as api:
        first = get_displayed_job(page, api)
        press_button(page, "Run again")
        expect(page.locator("#job-facts")).to_contain_text("revision 2")
        assert download_scores(page) == after
        assert get_displayed_job(page, api)["settings"] == first["settings"]
        assert first["settings"]["model"] == "2pl"

    page.get_by_label("Candidate's id").fill("0002")
    press_button(page, "Look up")
    expect(page.locator("#candidate dd").first).to_have_text(f"{after['0002']:g}".replace("-", "−"))
    assert all(target.startswith(url) and WRITE not in target for target in page.requested)
    assert WRITE not in json.dumps(page.context.storage_state())  # cookies and localStorage


def test_an_upload_error_shows_its_cell_and_the_options_that_resolve_it(page, server, api):
    dataset_count = len(api.list_all("/v1/datasets"))
    header, *rows = RESPONSES.splitlines()[:40]
    rows[1] = rows[1].replace("north,D", "north,NA")
    key = ",".join(line.split(",")[1] for line in ITEMS.splitlines()[1:])
    page.goto(server.url)
    check_files(page, "\n".join([header, *rows, f"Schlüssel,,{key}"]))
    press_button(page, "Row 41 is no candidate")
    expect_text(page, "Responses file, row 3, column “q1”, value “NA”")
    check_appearance(page, "upload-errors")
    press_button(page, "“NA” means blank")
    expect_text(page, "Left out of the responses file")
    expect_text(page, "Blank: “NA”")
    assert page.locator("#upload-outcome").evaluate(COUNT_TEXT_NODES) == 0
    expect(page.locator("dt:text-is('Candidates') + dd")).to_have_text("39")

    # An edit must not make the suggested options outlive their file.
    options_field = page.get_by_label("Options, as JSON")
    options_field.fill(json.dumps(json.loads(options_field.input_value()) | {"separator": ","}))
    choose_file(page, "responses", RESPONSES)
    expect(page.get_by_role("button", name="Store and analyse")).to_have_count(0)
    expect(options_field).to_have_value('{"separator":","}')
    for options, message in {"{": "not valid JSON", '{"points": {}}': "their own fields"}.items():
        page.get_by_label("Options, as JSON").fill(options)
        press_button(page, "Check the files")
        expect_text(page, message)
    assert len(api.list_all("/v1/datasets")) == dataset_count


def test_the_points_for_a_wrong_answer_must_be_an_unambiguous_number(page, server):
    page.goto(server.url)
    expect(page.get_by_label("For a wrong answer")).to_have_value("")
    check_files(page, wrong="")
    expect(page.get_by_label("For a wrong answer")).to_be_focused()
    for text, message in {"-1,000": "can be read in two ways", "1 2": "is not a number"}.items():
        fill_fields(page, {"For a wrong answer": text})
        press_button(page, "Check the files")
        expect_text(page, message)
    assert not [url for url in page.requested if "dry_run" in url]


def test_markup_and_long_names_stay_text_without_overflow(page, keyed):
    responses = "\n".join(RESPONSES.splitlines()[:150])
    responses = responses.replace("q7", MARKUP_NAME).replace("north", MARKUP_NAME)
    responses = responses.replace("0002,", f"{MARKUP_NAME},").replace("school", f"s{MARKUP_NAME}")
    page.goto(keyed.url + PREFIX)
    expect_text(page, "Enter your key")
    check_appearance(page, "sign-in")
    enter_key(page, WRITE)
    check_files(page, responses, ITEMS.replace("q7", MARKUP_NAME), name=MARKUP_NAME)
    page.get_by_text("The items and their keys").press("Enter")
    check_appearance(page, "upload")
    press_button(page, "Store and analyse")
    press_button(page, f"Item {MARKUP_NAME}")
    page.get_by_label("Annul the item").check()
    press_button(page, "Preview the change")
    expect_text(page, "Everyone who was given the item gets its points.")
    page.get_by_label("Candidate's id").fill(MARKUP_NAME)
    press_button(page, "Look up")
    expect_text(page, f"Candidate {MARKUP_NAME}")
    press_button(page, "Show the groups")
    page.get_by_role("combobox", name="Group", exact=True).select_option(MARKUP_NAME)
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP_NAME)
    check_appearance(page, "job-markup")

    for name in (
        "printable page",
        "This group's report",
        "each of its candidates",
        "of all groups",
    ):
        with page.context.expect_page() as new_tab:
            page.get_by_role("link", name=name).click(modifiers=["ControlOrMeta"])
        expect_text(new_tab.value, "<img src=x")
        assert new_tab.value.locator("img").count() == 0
        new_tab.value.close()

    press_button(page, "All exams")
    expect_text(page, MARKUP_NAME)
    check_appearance(page, "home")
    assert [error for error in page.errors if "Content Security Policy" in error] == []


def test_one_booklets_key_is_changed_and_the_preview_filters_changed_passes(page, server, api):
    dataset_count = len(api.list_all("/v1/datasets"))
    sheets = ["id,booklet,1,2", "s1,V1,A,B", "s2,V1,C,B", "s3,V2,B,C", "s4,V2,D,C", "s5,V2,D,A"]
    booklets = ["booklet,position,item_id,key", "V1,1,q1,A", "V1,2,q2,B", "V2,1,q1,B", "V2,2,q2,C"]
    page.goto(server.url)
    choose_file(page, "booklets", "\n".join(booklets))
    check_files(page, "\n".join(sheets), "item_id,key\nq1,A\nq2,B")
    page.locator("#upload").get_by_text("Further settings").press("Enter")
    settings = page.locator("#upload").get_by_label("Settings, as JSON")
    settings.fill('{"pass_mark": 2}')
    press_button(page, "Store and analyse")
    expect(page.get_by_role("alert")).to_contain_text("pass_mark")
    expect_text(page, "Nothing is stored yet.")
    assert len(api.list_all("/v1/datasets")) == dataset_count
    settings.fill('{"steps": ["profiles"]}')
    fill_fields(page, {"Pass mark": 2})
    press_button(page, "Store and analyse")
    press_button(page, "Open the item")
    expect_text(page, "V1: A, V2: B")
    assert len(api.list_all("/v1/datasets")) == dataset_count + 1

    fill_fields(page, {"Booklet": ("V2",)})
    page.get_by_label("New key").fill("C")
    press_button(page, "Preview the change")
    expect_text(page, "Who is affected")
    page.get_by_label("New key").fill("D")  # what was previewed can no longer be confirmed
    expect(page.get_by_role("button", name="Confirm")).to_have_count(0)
    press_button(page, "Preview the change")
    passes = page.get_by_role("region", name="Grades and passes").locator("td")
    expect(passes).to_have_text(["s3", "Pass", "Fail", "s4", "Fail", "Pass"])
    expect(page.locator("dt:text-is('Pass to fail') + dd")).to_have_text("1 candidate")
    fill_fields(page, {"Show": ("Fail to pass",)})
    expect(passes).to_have_text(["s4", "Fail", "Pass"])
    _, preview = download_table(page, "Download the whole preview")
    assert preview.select("examinee_id", "score_after", "passed_after").rows() == [
        ("s3", 1, False),
        ("s4", 2, True),
        ("s5", 1, None),
    ]
    page.get_by_label("Reason").fill("V2 was misprinted")
    press_button(page, "Confirm the change")
    expect_text(page, "Revision 2 is stored")
    page.reload()
    expect_text(page, "The exam is now at revision 2.")
    expect_text(page, "V1: A, V2: D")
    check_appearance(page, "job-revised")
    press_button(page, "Run again")
    expect(page.locator("#job-facts")).to_contain_text("revision 2")
    assert download_scores(page) == {"s1": 2, "s2": 1, "s3": 1, "s4": 2, "s5": 1}

    press_button(page, "Back to the exam")
    expect_text(page, "Item q1: key D in booklet V2")
    expect_text(page, "V2 was misprinted")
    open_details(page, "New job")
    expect(page.get_by_role("textbox", name="Pass mark")).to_have_value("2")
    latest_job, first_job = api.list_all("/v1/jobs", dataset_id=get_page_parameter(page, "exam"))
    new_job = api.get_job(run_job(page, "Analyse"))
    assert new_job["settings"] == latest_job["settings"]
    page.goto(f"{server.url}/?job={first_job['id']}")
    expect(page.locator("#successor a")).to_have_attribute("href", f"./?job={new_job['id']}")

    press_button(page, "Back to the exam")
    open_details(page, "Rename the exam")
    fill_fields(page, {"New name": MARKUP_NAME})
    press_button(page, "Save the name")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP_NAME)
    open_details(page, "Delete the exam")
    fill_fields(page, {"Reason for deleting": "A trial", "I understand": True})
    press_button(page, "Delete for good")
    expect_text(page, "Stored exams")
    assert len(api.list_all("/v1/datasets")) == dataset_count


def test_exams_and_jobs_are_paged_newest_first(page, server, api):
    datasets = [
        api.create_dataset("id,q1,q2\n1,1,0\n2,0,1\n", name=f"Paged {n}") for n in range(11)
    ]
    for number in range(6):
        api.submit_job(datasets[-1], name=f"Run {number}", steps=["profiles"])
    page.goto(server.url)
    names = page.locator("article h3")
    expect(names).to_have_text([f"Paged {number}" for number in range(10, 0, -1)])
    press_button(page, "Older jobs")
    runs = [f"Run {number}" for number in range(5, -1, -1)]
    expect(page.get_by_role("link", name="Run ")).to_contain_text(runs)
    press_button(page, "Older exams")
    expect(names.first).to_have_text("Paged 0")


def test_progress_polling_retries_after_an_outage_and_shows_a_failure(page, server, api):
    job = api.run_job(api.create_dataset(RESPONSES, ITEMS), steps=["profiles"]).job
    running = job | {"status": "running", "progress": {"stage": "scoring", "fraction": 0.4}}
    pending_routes = []
    page.route(f"**/v1/jobs/{job['id']}", lambda route: pending_routes.append(route))

    def wait_for_poll():
        while not pending_routes:
            page.wait_for_timeout(20)
        return pending_routes.pop()

    page.goto(f"{server.url}/?job={job['id']}")
    wait_for_poll().fulfill(json=running)
    expect_text(page, "Scoring the candidates…")
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.4)
    check_appearance(page, "progress")
    press_button(page, "Cancel the job")
    expect_text(page, "The job has already succeeded.")  # as stored, unlike the mocked response
    wait_for_poll().fulfill(status=502, body="Bad Gateway")
    expect_text(page, "Still trying")
    wait_for_poll().fulfill(json=job | {"status": "failed", "error": "It ran out of memory."})
    expect_text(page, "The job failed. It ran out of memory.")
    page.goto(f"{server.url}/?job=nothing")
    expect_text(page, "There is no job 'nothing'.")


def test_nothing_shows_without_a_key_and_a_read_key_only_reads(page, keyed):
    with Api(keyed.url, WRITE) as api:
        job = api.run_job(
            api.create_dataset(RESPONSES, ITEMS, name="Secret exam"), steps=["profiles"]
        ).job
    page.goto(f"{keyed.url}{PREFIX}/?job={job['id']}&item=q7")
    enter_key(page, "wrong")
    expect_text(page, "The service does not know this key.")
    assert "Secret exam" not in page.content()
    enter_key(page, READ)
    press_button(page, "Preview the change")
    expect_text(page, "Your key may only read.")
    assert download_scores(page) == compute_expected_scores(0)
    press_button(page, "Sign out")
    expect_text(page, "Enter your key")
    assert "Secret exam" not in page.content()
    assert page.evaluate("sessionStorage.length") == 0
