"""A browser that requests a page gets errors as HTML."""

import pytest

from examlens.api import examples
from tests.support.appearance import check_accessibility, check_layout
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import CeleryWorker, Redis, Server

BROWSER_HEADERS = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
PAGES = ("report", "candidate-reports?examinee_id=001", "group-reports?attribute=school")


@pytest.mark.parametrize("path", PAGES)
@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        (BROWSER_HEADERS["Accept"], "text/html"),
        ("*/*", "application/problem+json"),
        ("text/html;q=0", "application/problem+json"),
        ("text/html;q=x;q=.", "text/html"),
        ("text/html, application/json", "application/problem+json"),
    ],
)
def test_the_media_type_follows_the_accept_header(api, path, accept, media_type):
    response = api.get(f"/v1/jobs/none/{path}", headers={"Accept": accept})
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (
        404,
        media_type,
    )


def test_other_routes_give_problem_documents_to_anyone(api):
    expect_json(api.get("/v1/jobs/none/summary", headers=BROWSER_HEADERS), 404)


def test_an_unknown_job_has_a_readable_page(server, page):
    response = page.goto(f"{server.url}/v1/jobs/<img src=x>{'W' * 80}/report")
    assert (response.status, "refresh" in response.headers) == (404, False)
    assert "There is no job '<img src=x>WWW" in page.inner_text("main")
    check_layout(page)
    check_accessibility(page)


def test_under_a_prefix_pages_wait_for_their_job_and_links_lead_to_its_results(postgres, page):
    with Redis() as broker:
        stack = {
            "EXAMLENS_DATABASE_URL": postgres.create_database(),
            "EXAMLENS_BROKER_URL": broker.url,
        }
        server_environment = {
            "EXAMLENS_ROOT_PATH": "/exams",
            "EXAMLENS_API_KEYS": "board:write:wr1te",
        }
        with Server(**stack, **server_environment) as server, Api(server.url, "wr1te") as api:
            dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
            job, cancelled = (expect_json(api.submit_job(dataset), 202) for _ in range(2))
            links = expect_json(api.post(f"/v1/jobs/{cancelled['id']}/cancel"))["links"]
            cancelled_response = api.get(links["report"], headers=BROWSER_HEADERS)
            assert (cancelled_response.status_code, "refresh" in cancelled_response.headers) == (
                409,
                False,
            )
            assert "cancelled" in cancelled_response.text
            assert 'href="/exams/"' in cancelled_response.text
            unauthorized = api.get(
                links["report"], headers=BROWSER_HEADERS | {"Authorization": "Bearer no"}
            )
            assert len(unauthorized.headers.get_list("www-authenticate")) == 2
            assert (unauthorized.status_code, "<h1>" in unauthorized.text) == (401, True)

            expect_json(api.get(job["links"]["report"]), 409)
            page.set_extra_http_headers({"Authorization": "Bearer wr1te"})
            pending_response = page.goto(f"{server.url}/exams/v1/jobs/{job['id']}/{PAGES[1]}")
            assert (pending_response.status, page.inner_text("h1")) == (409, "Not ready yet")
            with CeleryWorker(1, **stack):
                page.get_by_text("Candidate 001").wait_for(timeout=60_000)
                links = api.get_job(job["id"])["links"]
                assert api.list_all("/v1/jobs", status="succeeded")[0]["links"] == links
                for link in links.values():
                    assert link.startswith("/exams/v1/")
                    assert api.get(link).status_code == 200
