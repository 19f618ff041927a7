"""The API docs page behind nginx, under a path prefix."""

from tests.integration.api.test_prefix import PREFIX, client, prefixed_server

__all__ = ["client", "prefixed_server"]  # fixtures


def test_the_docs_load_and_call_the_api(client, browser):
    page, responses = browser.new_page(ignore_https_errors=True), []
    page.on("response", lambda response: responses.append(response))
    page.goto(str(client.base_url.join(f"{PREFIX}/")))
    page.get_by_role("link", name="The API").click()
    page.get_by_text("/healthz").first.click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(f"**{PREFIX}/healthz") as health:
        page.get_by_role("button", name="Execute").click()
    assert health.value.ok
    assert not [response.url for response in responses if response.status >= 400]
    page.close()
