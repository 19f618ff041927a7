"""A proxy makes every client look local, so it works only with keys."""

import pytest

from examlens.api import examples
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import Nginx, Server

SETUPS = {
    "default": "",
    "forwarding": "proxy_http_version 1.1; proxy_set_header X-Forwarded-For $remote_addr;",
}
either_setup = pytest.mark.parametrize("directives", SETUPS.values(), ids=SETUPS)


@pytest.fixture(scope="module")
def keyed_server():
    with Server(EXAMLENS_API_KEYS="board:write:s3cret", EXAMLENS_CONCURRENCY=1) as server:
        yield server


@either_setup
def test_with_no_auth_every_request_through_nginx_is_rejected(server, directives):
    with Nginx(server.url, directives) as proxy, Api(proxy.url) as api:
        problem = expect_json(api.get("/v1/datasets", headers={"Host": "exams.example.org"}), 403)
    assert "through a proxy" in problem["detail"]
    assert "without --no-auth" in problem["detail"]


@either_setup
def test_with_keys_a_request_through_nginx_needs_one(keyed_server, directives):
    with (
        Nginx(keyed_server.url, directives) as proxy,
        Api(proxy.url) as anonymous,
        Api(proxy.url, "s3cret") as writer,
    ):
        expect_json(anonymous.get("/v1/datasets"), 401)
        expect_json(writer.post("/v1/datasets", json=examples.EXAM), 201)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Forwarded", "for=127.0.0.1"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-For", ""),
        ("X-Forwarded-Proto", "https"),
        ("X-Forwarded-Host", "localhost"),
        ("X-Real-IP", "127.0.0.1"),
        ("Via", "1.1 proxy"),
        ("CDN-Loop", "cdn"),
        ("CF-Connecting-IP", "127.0.0.1"),
        ("True-Client-IP", "127.0.0.1"),
        ("X-Client-IP", "127.0.0.1"),
    ],
)
def test_with_no_auth_a_proxys_header_is_rejected_by_name(api, name, value):
    assert (
        name.lower() in expect_json(api.get("/v1/datasets", headers={name: value}), 403)["detail"]
    )
