"""Swagger's forms work with their default values, and large responses do not freeze the tab."""

import pytest

from tests.support.client import expect_json
from tests.support.exams import ROOT

FILES = {name: ROOT / f"examples/{name}.csv" for name in ("responses", "items")}


@pytest.fixture
def docs(server, page):
    page.goto(f"{server.url}/docs")
    return page


def open_form(docs, operation, **parameters):
    block = docs.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").click()
    block.get_by_role("button", name="Try it out").click()
    for name, value in parameters.items():
        block.locator(f"tr[data-param-name='{name}'] input").fill(value)
    return block


def execute_form(block):
    with block.page.expect_response("**/v1/**") as response:
        block.get_by_role("button", name="Execute").click()
    block.locator(".live-responses-table").wait_for()
    return response.value


def test_the_upload_form_scores_as_the_defaults_do(api, docs):
    block = open_form(docs, "create_dataset")
    for name, path in FILES.items():
        block.locator(f"tr[data-property-name='{name}'] input[type=file]").set_input_files(path)
    response = execute_form(block)
    assert response.status == 201, block.inner_text()
    rules = expect_json(api.get(response.headers["location"]))["rules"]
    assert rules == expect_json(api.upload(*FILES.values(), params={"dry_run": True}))["rules"]
    assert rules["points"] == {"correct": 1, "wrong": 0, "blank": 0}


def test_every_example_works_unmodified(api, docs):
    block = open_form(docs, "create_dataset")
    block.get_by_label("Request content type").select_option("application/json")
    dataset = execute_form(block).json()
    assert dataset["rules"]["points"] == {"correct": 1, "wrong": 0, "blank": 0}
    job = execute_form(open_form(docs, "create_job")).json()
    assert job["dataset_id"] == dataset["id"]
    assert api.get_job(job["id"], wait=60)["status"] == "succeeded"
    preview = execute_form(open_form(docs, "create_revision", dataset_id=dataset["id"]))
    assert (preview.status, preview.json()["revision"]) == (200, 2)
    assert expect_json(api.get(f"/v1/datasets/{dataset['id']}"))["revision"] == 1
    calibration = execute_form(open_form(docs, "create_calibration")).json()
    assert (
        execute_form(open_form(docs, "score_examinees", calibration_id=calibration["id"])).status
        == 200
    )
    assert execute_form(open_form(docs, "list_examinees", job_id=job["id"])).status == 200
    assert docs.errors == []


def test_a_large_response_is_offered_as_a_download(api, docs):
    results = api.run_job(api.create_dataset(*FILES.values()))
    for operation, path, name in [
        ("get_report", "report", "report.html"),
        ("list_examinees", "examinees", "examinees.json"),
        ("export_examinees_csv", "examinees.csv", "exam-revision-1-examinees.csv"),
    ]:
        block = open_form(docs, operation, job_id=results.job["id"])
        execute_form(block)
        with docs.expect_download() as download:
            block.get_by_role("link", name="Download file").click()
        expected = results.get(path)
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == expected.content
        displayed_text = block.locator(".live-responses-table").inner_text()
        assert len(displayed_text) < 2000
        assert expected.headers["content-type"] in displayed_text
    assert docs.errors == []


def test_user_text_is_escaped_and_no_other_script_runs(api, docs):
    name = "<img src=x id=planted onerror=alert(1)>"
    dataset = api.create_dataset(*FILES.values(), name=name)
    block = open_form(docs, "get_dataset", dataset_id=dataset["id"])
    execute_form(block)
    assert name in block.locator(".live-responses-table").inner_text()
    assert (docs.locator("#planted").count(), docs.errors) == (0, [])
    ran = docs.evaluate("""() => {
      document.body.append(Object.assign(document.createElement("script"), {text: "ran = true"}));
      return "ran" in window;
    }""")
    assert not ran


def test_the_docs_page_needs_no_network(server, page):
    page.goto(f"{server.url}/docs")
    page.get_by_text("Create Dataset").wait_for()
    assert page.errors == []
    assert all(url.startswith((server.url, "data:")) for url in page.requested)
