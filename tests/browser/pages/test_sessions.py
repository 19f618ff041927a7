"""Sign-in links, result links that end with the tab, and signing out."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages.officer import PREFIX, READ, WRITE, enter_key, expect_text, press_button
from tests.support.client import Api
from tests.support.infrastructure.servers import Server, find_program, wait_until

RESPONSES = "id,q1,q2,q3\nZoë 1,1,0,1\nb,0,1,1\nc,0,0,0\n"


@pytest.fixture(scope="module")
def job_urls(keyed):
    """The URLs of a finished job's page and of its API resource."""
    with Api(keyed.url, WRITE) as api:
        job_id = api.run_job(api.create_dataset(RESPONSES, name="Private exam")).job["id"]
    return f"{keyed.url}{PREFIX}/?job={job_id}", f"{keyed.url}{PREFIX}/v1/jobs/{job_id}"


@pytest.fixture
def context(browser):
    with browser.new_context() as browser_context:
        yield browser_context


def open_report(context, page_url):
    tab = context.new_page()
    tab.goto(page_url)
    enter_key(tab, READ)
    press_button(tab, "Open the report")
    expect(tab.locator("article")).to_have_count(3)
    return tab


def assert_requires_key(tab, url):
    assert tab.goto(url).status == 401
    expect_text(tab, "Enter your key")


def test_each_printed_link_signs_in_once_and_exposes_no_key(context):
    with Server("--demo", generates_key=True, EXAMLENS_CONCURRENCY=1) as server:
        wait_until(lambda: "examinees.csv" in server.output)
        home, job_page, _, items, scores = re.findall(r"http\S+#sign-in=\w+", server.output)
        requested_urls = []
        context.on("request", lambda request: requested_urls.append(request.url))
        for link, text in ((home, "Stored exams"), (job_page, "has finished"), (items, "item_id")):
            tab = context.new_page()
            tab.goto(link)
            expect_text(tab, text)
            assert "sign-in" not in tab.url
        tab = context.new_page()
        with tab.expect_download() as download:
            tab.goto(scores, wait_until="commit")
        assert len(download.value.path().read_text().splitlines()) == 10_823
        assert server.key not in tab.evaluate("JSON.stringify(sessionStorage)")

        tab = context.new_page()
        tab.goto(home)
        expect_text(tab, "This sign-in link has been used or has expired.")
        enter_key(tab, server.key)
        expect_text(tab, "Stored exams")
        assert server.key not in server.output + "".join(requested_urls)
        assert not [url for url in requested_urls if "sign-in" in url.partition("#")[0]]


def test_result_links_work_in_the_signed_in_tab_and_end_with_it(context, job_urls):
    page_url, job_url = job_urls
    tab = open_report(context, page_url)
    tab.reload()
    expect(tab.locator("article")).to_have_count(3)
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Everyone's scores").click()
    assert "Zoë 1" in download.value.path().read_text()
    press_button(tab, "Go back")
    expect(tab.locator("article")).to_have_count(3)
    tab.goto(f"{job_url}/examinees/Zoë 1")
    expect_text(tab, "examinee_id")
    tab.close()

    assert context.cookies() == []
    for suffix in ("report", "examinees.csv", "examinees/b"):
        assert_requires_key(context.new_page(), f"{job_url}/{suffix}")


def test_a_link_opened_in_a_new_tab_does_not_sign_that_tab_in(context, job_urls):
    page_url, job_url = job_urls
    tab = context.new_page()
    tab.goto(page_url)
    enter_key(tab, READ)
    with context.expect_page() as new_tab:
        tab.get_by_role("link", name="Open the report").click(modifiers=["ControlOrMeta"])
    expect(new_tab.value.locator("article")).to_have_count(3)
    assert_requires_key(new_tab.value, f"{job_url}/items")


def test_a_bookmarked_report_asks_for_the_key_and_then_opens(page, job_urls):
    assert_requires_key(page, f"{job_urls[1]}/report")
    enter_key(page, READ)
    expect(page.locator("article")).to_have_count(3)


def test_signing_out_ends_links_and_cached_pages(browser, job_urls):
    page_url, job_url = job_urls
    with browser.browser_type.launch(
        executable_path=find_program("chromium"),
        args=["--disable-background-networking", "--disable-component-update"],
        ignore_default_args=["--disable-back-forward-cache"],
    ) as caching_browser:
        tab = open_report(caching_browser.new_context(), page_url)
        press_button(tab, "All exams")
        press_button(tab, "Sign out")
        expect_text(tab, "Enter your key")
        tab.evaluate("history.back()")
        wait_until(lambda: tab.evaluate("location.href").endswith("/report"), 20, [Exception])
        expect_text(tab, "Enter your key")
        assert_requires_key(tab, f"{job_url}/examinees.csv")


@pytest.mark.parametrize(("is_reachable", "expected_status"), [(True, 401), (False, 200)])
def test_signing_out_revokes_the_token_or_reports_the_failure(
    page, keyed, job_urls, is_reachable, expected_status
):
    page.goto(job_urls[0])
    enter_key(page, READ)
    expect_text(page, "Private exam")
    (token,) = page.evaluate("Object.values(sessionStorage)")
    if not is_reachable:
        page.route("**/browser-session", lambda route: route.abort())
    press_button(page, "Sign out")
    expect_text(page, "Enter your key")
    expect(page.get_by_text("the service did not confirm it")).to_have_count(int(not is_reachable))
    assert page.evaluate("sessionStorage.length") == 0
    with Api(keyed.url, token) as api:
        assert api.get("/v1/datasets").status_code == expected_status


def test_a_dropped_cookie_gives_an_error_instead_of_a_reload_loop(page, job_urls):
    report_url = f"{job_urls[1]}/report"
    sign_in_html = page.goto(report_url).text()
    page.route(report_url, lambda route: route.fulfill(status=401, body=sign_in_html))
    enter_key(page, READ)
    expect_text(page, "Opening a link needs a cookie")
